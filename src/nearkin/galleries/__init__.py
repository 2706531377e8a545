"""Enrolled images that answer who a new photo shows. With an ONNX model, answers need no torch."""
