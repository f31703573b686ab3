"""Everything that imports PyTorch. A warm run on the CPU loads none of it."""
