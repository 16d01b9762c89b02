"""SQL expressions on the columns of a batch. DuckDB parses and runs them."""
