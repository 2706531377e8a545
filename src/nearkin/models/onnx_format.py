"""The names in and around an ONNX file that nearkin wrote. They can be read without PyTorch."""

FORMAT, FORMAT_VERSION = "nearkin-onnx", 4
DETECTOR_FORMAT = "nearkin-detector"
INPUT, OUTPUT = "images", "embeddings"
MOST_BYTES = 2**31 - 1  # protobuf's limit

ONNX_FILE = "model.onnx"
COMPRESSION_FILE = "compression.json"  # in a run, it says that the ONNX file is the run's model
