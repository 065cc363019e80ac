"""Shapley values of the features in a model's effects."""
