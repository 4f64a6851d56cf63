"""The trainer: its state, step, loop and logs."""
