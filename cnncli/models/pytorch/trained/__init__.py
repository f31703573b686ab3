"""The networks that `cnn train` fits, and that `adapters/onnx.py` rebuilds from their files."""
