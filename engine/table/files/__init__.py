"""One reader per file format, each giving named columns in batches of rows."""
