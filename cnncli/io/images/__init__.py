"""Image files: one module for each decoder or encoder."""
