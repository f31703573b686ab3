"""Resolving a model name, and locating or downloading its weights."""
