"""The names in an ONNX file that nearkin wrote. They can be read without PyTorch."""

FORMAT, FORMAT_VERSION = "nearkin-onnx", 3
INPUT, OUTPUT = "images", "embeddings"
