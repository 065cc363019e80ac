"""Policies as a few readable rules."""
