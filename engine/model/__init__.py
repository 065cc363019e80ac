"""Predictors and the model file."""
