"""What an index keeps on disk, and the lookups in it. None of it needs a model."""
