"""Opening whatever a user calls a DETECTOR."""

from nearkin.detection.detector import Detector
from nearkin.detection.onnx_detector import not_a_detector, read_detector
from nearkin.errors import require, require_choice
from nearkin.files import PathLike, as_path
from nearkin.models.onnx_format import MOST_BYTES, ONNX_FILE
from nearkin.settings.train import DEVICES

DetectorLike = PathLike | Detector

_FIX = "Give a run of `nearkin train-detector`, its ONNX file, or a transformers object detector."


def open_detector(detector: DetectorLike, device: str = "auto") -> Detector:
    """A run of `train-detector`, its ONNX file, or a transformers detector's name or folder."""
    require_choice("device", device, DEVICES)
    if isinstance(detector, Detector):
        return detector
    path = as_path("detector", detector)
    require(path.exists(), f"{path} does not exist. {_FIX}")
    file = path / ONNX_FILE if path.is_dir() else path
    require(file.suffix != ".safetensors", not_a_detector(path))
    require(file.is_file(), f"{path} holds no {ONNX_FILE}. {_FIX}")
    require(file.stat().st_size <= MOST_BYTES, f"{file} is too large to be an ONNX file.")
    return read_detector(file.read_bytes(), path, "cuda" if device == "cuda" else "cpu")
