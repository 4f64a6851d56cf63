"""Metrics, and the evaluators that feed them."""
