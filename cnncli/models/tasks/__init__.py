"""One module per task, which decodes a network's outputs into a result."""
