"""Loose files in folders: pictures, classes, captions beside their pictures, and plain text."""
