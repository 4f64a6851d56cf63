"""From examples to a prepared dataset: decoding, splits, shards and the final swap."""
