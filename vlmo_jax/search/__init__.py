"""Indexing a folder of pictures and videos, and searching it."""
