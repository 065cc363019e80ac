"""JSON of any size, in pieces: a parser holds the GIL, and so all other requests, to its end."""
