"""Ways in and out of the graph: ONNX files and PyTorch modules."""
