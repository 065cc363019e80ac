"""Resampling, standard errors and average effects."""
