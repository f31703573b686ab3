"""Output shapes, parameter counts and MACs for every layer of a network."""
