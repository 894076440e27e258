"""The Parquet store, and what is concluded from it."""
