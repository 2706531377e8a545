"""Finding the things in a frame. An ONNX detector needs no PyTorch."""
