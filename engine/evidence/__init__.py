"""What scores say of a model, always from rows that it was not fitted on."""
