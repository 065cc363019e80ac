"""Reading files, column types and the encoding of features."""
