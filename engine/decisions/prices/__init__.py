"""The response to a price or another dose, and the best one for each row."""
