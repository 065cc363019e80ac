"""Growing the orthogonal forest: trees that refit lassos at every node."""
