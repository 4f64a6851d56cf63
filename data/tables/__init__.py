"""Tables of files with captions or questions: CSV, TSV, JSON, Parquet and Arrow."""
