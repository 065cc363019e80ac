"""Serving the orthogonal forest, with the lassos that it may fit for each row."""
