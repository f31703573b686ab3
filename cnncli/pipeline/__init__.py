"""Map inputs to output paths, and run a chain of operations over them."""
