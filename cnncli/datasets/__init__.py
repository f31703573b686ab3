"""Labelled data for training and evaluation: masks, paired with images by name."""
