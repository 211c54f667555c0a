"""The ways of storing rows: `snapshot`, `materialize` and `from_parquet`."""
