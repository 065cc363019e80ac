"""Average effects by group of the training rows."""
