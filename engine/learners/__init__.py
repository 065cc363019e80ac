"""Base regressors and classifiers, tuned by cross-fitting."""
