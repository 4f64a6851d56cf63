"""One ml-collections file per experiment."""
