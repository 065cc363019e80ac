"""Statistics: a table and a spec in, a fitted model out."""
