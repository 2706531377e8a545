"""A detector as one ONNX file that describes itself, and running it in onnxruntime."""

import json
import zlib

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from nearkin.data.images.resizing import Pixels
from nearkin.detection.detections import Boxes, Scores
from nearkin.detection.detector import Detector
from nearkin.detection.framing import Framing
from nearkin.embedding.onnx_encoder import open_session, weights_of
from nearkin.errors import InputError, require
from nearkin.files import check_format_version
from nearkin.models.kinds import not_a_detector
from nearkin.models.onnx_format import DETECTOR_FORMAT, FORMAT, INPUT
from nearkin.records import as_dict, from_dict

FORMAT_VERSION = 1
OUTPUTS = ["boxes", "scores"]

_CHECKED_ENTRIES = ("framing", "threshold")


class OnnxDetector(Detector):
    """Runs a file's `content`."""

    def __init__(self, content: bytes, framing: Framing, threshold: float, device: str) -> None:
        self.framing = framing
        self.threshold = threshold
        self._content = content
        self._device = device
        self._session = open_session(content, device)

    def __reduce__(self) -> tuple[object, ...]:  # a session cannot be pickled
        return OnnxDetector, (self._content, self.framing, self.threshold, self._device)

    def onnx_content(self) -> bytes:
        return self._content

    def propose(self, pixels: Pixels) -> tuple[Boxes, Scores]:
        boxes, scores = self._session.run(OUTPUTS, {INPUT: pixels[None]})
        return boxes[0], scores[0]


def described(model: onnx.ModelProto, framing: Framing, threshold: float) -> bytes:
    """The contents of the file for a graph from `images` to `boxes` and `scores`."""
    entries = {
        "format": DETECTOR_FORMAT,
        "format_version": str(FORMAT_VERSION),
        "framing": json.dumps(as_dict(framing)),
        "threshold": str(threshold),
    }
    onnx.helper.set_model_props(model, entries | {"crc32": _checksum(entries, model)})
    content: bytes = model.SerializeToString()
    return content


def read_detector(content: bytes, name: object, device: str = "cpu") -> Detector:
    """An ONNX file's contents, checked. Errors call it `name`. `device` is "cpu" or "cuda"."""
    try:
        framing, threshold = _description(onnx.load_model_from_string(content), name)
    except InputError:
        raise
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{name} is damaged, or is not an ONNX file ({error}).") from error
    try:
        detector = OnnxDetector(content, framing, threshold, device)
        blank = np.zeros((*framing.scaled_size(64, 64), 3), np.uint8)
        _, scores = detector.propose(blank)
    except InputError:
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise InputError(f"{name} is damaged: onnxruntime cannot run it ({error}).") from error
    require(np.isfinite(scores).all(), f"{name} is damaged: its scores are not finite.")
    return detector


def _description(model: onnx.ModelProto, name: object) -> tuple[Framing, float]:
    entries = {entry.key: entry.value for entry in model.metadata_props}
    require(entries.get("format") != FORMAT, not_a_detector(name))
    require(
        entries.get("format") == DETECTOR_FORMAT,
        f"{name} was not written by nearkin, so how to prepare images for it is unknown.",
    )
    check_format_version(name, int(entries["format_version"]), FORMAT_VERSION)
    is_whole = not any(tensor.external_data for tensor in model.graph.initializer)
    require(is_whole, f"{name} keeps weights in other files, which nearkin's never do.")
    require(
        entries["crc32"] == _checksum(entries, model),
        f"{name} is damaged: it fails its checksum. Copy it again, or restore it from a backup.",
    )
    return from_dict(Framing, json.loads(entries["framing"])), float(entries["threshold"])


def _checksum(entries: dict[str, str], model: onnx.ModelProto) -> str:
    checksum = zlib.crc32("".join(entries[key] for key in _CHECKED_ENTRIES).encode())
    for values in weights_of(model):
        checksum = zlib.crc32(values, checksum)
    return f"{checksum:08x}"
