"""Judging a model or a policy on a dataset that it has not seen."""
