"""What a detector's run does beside its steps: the ONNX file, the verdict and the report."""
