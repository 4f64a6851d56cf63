"""The words and the objects in pictures: found by a model, or read from files."""
