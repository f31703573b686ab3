"""Converting a network for the CPU, and running it there."""
