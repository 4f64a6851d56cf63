"""The vectors of a folder, a table or a dataset, written to Parquet."""
