"""What we store: training runs and exported folders."""
