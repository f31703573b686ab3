"""User-supplied ONNX models: graph inspection, the TOML description, and inference."""
