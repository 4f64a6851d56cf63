"""Datasets that other libraries have packed into shards: WebDataset and TensorFlow Datasets."""
