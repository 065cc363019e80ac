"""One file per causal question, and the cross-fitting that they share."""
