"""Writing, opening and inspecting ONNX files."""
