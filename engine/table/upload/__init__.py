"""From a file's cells to typed columns in Parquet. `convert.py` is the place to start."""
