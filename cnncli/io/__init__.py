"""Decoding and encoding of images, video and arrays."""
