"""A model's report. It needs only the model, so it outlives the dataset and survives export."""
