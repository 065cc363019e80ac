"""Data on which an effect is easily wild, or falsely certain."""
