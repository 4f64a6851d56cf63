"""Decoding pictures and videos, and reading the words in them."""
