"""Other people's weights as our parameter tree, one file per family."""
