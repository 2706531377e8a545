"""Opening whatever a user calls a DETECTOR."""

import re
from pathlib import Path

from nearkin.detection.detector import Detector
from nearkin.detection.onnx_detector import read_detector
from nearkin.errors import require, require_choice
from nearkin.files import PathLike, as_path
from nearkin.installation import explaining_missing_packages
from nearkin.models.kinds import DETECTOR_COMMAND, command_of_run, not_a_detector
from nearkin.models.onnx_format import MOST_BYTES, ONNX_FILE
from nearkin.settings.train import DEVICES

DetectorLike = PathLike | Detector

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.onnx)(@[\w./-]+)?")
_BACKBONE_PREFIXES = ("timm:", "hf-hub:", "local-dir:")
_FIX = "Give a run of `nearkin train-detector`, its ONNX file, or a transformers object detector."


@explaining_missing_packages()
def open_detector(detector: DetectorLike, device: str = "auto") -> Detector:
    """A run of `train-detector`, its ONNX file, or a transformers detector's name or folder."""
    require_choice("device", device, DEVICES)
    if isinstance(detector, Detector):
        return detector
    path = as_path("detector", detector)
    name = path.as_posix()
    is_on_hub = bool(_HUB_NAME.fullmatch(name)) and not path.parent.exists()
    if is_on_hub or (path / "config.json").is_file():
        from nearkin.detection.transformers_detector import TransformersDetector

        return TransformersDetector(name, is_local=not is_on_hub, device=device)
    file = _onnx_file(path)
    require(file.stat().st_size <= MOST_BYTES, f"{file} is too large to be an ONNX file.")
    return read_detector(file.read_bytes(), file, "cuda" if device == "cuda" else "cpu")


def _onnx_file(path: Path) -> Path:
    command = command_of_run(path)
    is_model = path.suffix == ".safetensors" or str(path).startswith(_BACKBONE_PREFIXES)
    require(command in (None, DETECTOR_COMMAND) and not is_model, not_a_detector(path))
    require(path.exists(), f"{path} does not exist. {_FIX}")
    file = path / ONNX_FILE if path.is_dir() else path
    fix = "Run its `nearkin train-detector` to the end, and give that run." if command else _FIX
    require(file.is_file(), f"{path} holds no {ONNX_FILE}. {fix}")
    return file
