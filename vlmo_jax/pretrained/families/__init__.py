"""A file for each family of models, with its table of names and its config, in and out."""
