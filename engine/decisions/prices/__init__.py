"""The best price for each row."""
