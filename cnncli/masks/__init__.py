"""Reads mask files, and maps their ids and colors to classes consistently across all files."""
