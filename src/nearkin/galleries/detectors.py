"""A gallery's own detector: putting a copy in, and opening it again."""

import tempfile
from pathlib import Path
from typing import Literal

from nearkin.detection.detector import Detector
from nearkin.files import PathLike
from nearkin.forks import ThreadLock
from nearkin.galleries.backend import Change, View, detector_name
from nearkin.progress import log

DetectorChoice = PathLike | Detector  # or "none"


def chosen_detector(detector: DetectorChoice | None) -> Detector | Literal["none"] | None:
    """Opened, so that a wrong one is refused before anything changes."""
    if detector is None:
        return None
    from nearkin.detection.opening import open_detector  # slow to import

    return "none" if detector == "none" else open_detector(detector, "cpu")


def keep_detector(change: Change, detector: Detector | Literal["none"]) -> None:
    """In the place of any other. Giving the same one again changes nothing."""
    if isinstance(detector, str):
        if change.state.detector:
            change.set_detector(None)
        return
    with tempfile.TemporaryDirectory(prefix="nearkin-") as folder:
        (file := Path(folder, "detector.onnx")).write_bytes(detector.onnx_content())
        if detector_name(file) != change.state.detector:
            change.set_detector(file)
            if change.state.images:
                log.info("The images that are enrolled already keep the crops that they have.")


class OpenDetector:
    """Keeps the detector open for as long as the gallery has it. Threads may share it."""

    def __init__(self, device: str) -> None:
        self._device = "cuda" if device == "cuda" else "cpu"
        self._open: tuple[str, Detector | None] = "", None
        self._opening = ThreadLock()

    def of(self, view: View) -> Detector | None:
        with self._opening:
            if self._open[0] != view.state.detector:
                self._open = view.state.detector, self._load(view)
            return self._open[1]

    def _load(self, view: View) -> Detector | None:
        from nearkin.detection.onnx_detector import read_detector  # slow to import

        if (file := view.detector_file()) is None:
            return None
        return read_detector(file.read_bytes(), "The gallery's detector", self._device)
