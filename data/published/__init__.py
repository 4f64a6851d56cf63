"""Published benchmarks, each in the format of its own download."""
