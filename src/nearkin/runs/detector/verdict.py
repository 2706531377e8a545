"""The end of a detector's run: its ONNX file is measured, given a threshold, and saved."""

from dataclasses import dataclass

import numpy as np

from nearkin.data.frames import Frames
from nearkin.detection.detector import WEAKEST_SCORE, Detector
from nearkin.detection.exporting import Proposals, trace_detector
from nearkin.detection.onnx_detector import described, read_detector
from nearkin.detection.photos import detect_in_catalog
from nearkin.detection.scoring import Matches, average_precision, choose_threshold
from nearkin.distributed.messages import on_leader
from nearkin.exporting.onnx_file import save_onnx
from nearkin.files import check_format_version, read_json, write_json
from nearkin.methods.detector import DetectorTraining, Settings
from nearkin.metrics.intervals import share_interval, sums_by_identity
from nearkin.pages.frame_cards import frame_cards
from nearkin.planning.plan import Plan
from nearkin.records import as_dict, from_dict
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder

FORMAT_VERSION = 1

_USUAL_THRESHOLD = 0.35
_UNMEASURED_FRAMES = 12


@dataclass(frozen=True)
class DetectorMetrics:
    """On the held-out frames. All but `ap50` count the boxes from the threshold.

    Attributes:
        recall: the share of the things that a box covers, with an IoU of 0.5 or more.
        precision: the share of the boxes that cover a thing; None if there are no boxes.
    """

    frames: int
    things: int
    ap50: float
    recall: float
    recall_interval: list[float]
    precision: float | None
    false_boxes_per_frame: float


@dataclass(frozen=True, kw_only=True)
class DetectorVerdict:
    """What a run's `detection.json` holds. `metrics` is None if nothing was held out."""

    format_version: int = FORMAT_VERSION
    threshold: float
    metrics: DetectorMetrics | None

    @staticmethod
    def read(run: RunFolder) -> "DetectorVerdict | None":
        if not run.detection.exists():
            return None
        stored = read_json(run.detection)
        check_format_version(run.detection, stored.get("format_version"), FORMAT_VERSION)
        return from_dict(DetectorVerdict, stored)


def finish_detector(results: Results, plan: Plan[Settings], method: DetectorTraining) -> None:
    """Collective."""
    on_leader(lambda: _finish(results, plan.settings, method))


def _finish(results: Results, settings: Settings, method: DetectorTraining) -> None:
    framing, run = settings.framing, results.run
    graph = trace_detector(Proposals(method.network), framing, "the detector")
    detector = read_detector(described(graph, framing, _USUAL_THRESHOLD), "The exported detector")
    training = settings.training
    frames = settings.held_out or training.take(
        np.array(training.catalog.spread(_UNMEASURED_FRAMES))
    )
    matches = _match(detector, frames)
    ranked = list(matches.values())
    is_measured = settings.held_out is not None and any(len(each.things) for each in ranked)
    threshold = choose_threshold(ranked) if is_measured else _USUAL_THRESHOLD
    counted = {index: each.scoring_at_least(threshold) for index, each in matches.items()}
    metrics = _measure(ranked, list(counted.values())) if is_measured else None
    results.save_examples({"frames": frame_cards(frames.catalog, counted)})
    write_json(run.detection, as_dict(DetectorVerdict(threshold=threshold, metrics=metrics)))
    save_onnx(run.onnx, described(graph, framing, threshold))


def _match(detector: Detector, frames: Frames) -> dict[int, Matches]:
    return {
        index: Matches.of(found, frames.things[index], frames.ignored[index])
        for index, found in detect_in_catalog(detector, frames.catalog, WEAKEST_SCORE)
    }


def _measure(ranked: list[Matches], counted: list[Matches]) -> DetectorMetrics:
    is_found = np.concatenate([np.isin(range(len(each.things)), each.owners) for each in counted])
    frame_of_thing = np.repeat(range(len(counted)), [len(each.things) for each in counted])
    right, false = int(is_found.sum()), sum(len(each.false) for each in counted)
    return DetectorMetrics(
        frames=len(counted),
        things=len(is_found),
        ap50=average_precision(ranked),
        recall=right / len(is_found),
        recall_interval=share_interval(sums_by_identity(frame_of_thing, is_found.astype(float))),
        precision=right / (right + false) if right + false else None,
        false_boxes_per_frame=false / len(counted),
    )
