"""Rendering of arrays and model results as images."""
