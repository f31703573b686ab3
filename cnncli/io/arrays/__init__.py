"""Numeric files: NumPy arrays, text matrices, kernels and point clouds."""
