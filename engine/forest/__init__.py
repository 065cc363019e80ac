"""The honest forest: growing, leaf moments and their solution."""
