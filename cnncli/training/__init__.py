"""`train`: a small head on a frozen DINOv2, saved with it as one ONNX file."""
