"""`score`: metrics of results against ground truth."""
