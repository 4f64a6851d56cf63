"""Other libraries' models: their files, tokenizers and processors, and their families."""
