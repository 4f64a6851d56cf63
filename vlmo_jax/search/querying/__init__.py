"""From words or a picture to the best hits in an open index."""
