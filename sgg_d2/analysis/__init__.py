"""Charts of results, and predicted graphs set against the ground truth."""
