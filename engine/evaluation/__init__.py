"""Evidence about a model, always from rows that it was not fitted on."""
