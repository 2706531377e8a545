"""Train a model that finds the things in a whole frame."""

from typing import Any

from nearkin.data.readers import Data
from nearkin.distributed.launch import run_on_processes
from nearkin.distributed.messages import on_leader
from nearkin.files import PathLike, as_path
from nearkin.models.kinds import DETECTOR_COMMAND
from nearkin.planning.detector.planner import plan_detector
from nearkin.planning.requests import read_request
from nearkin.records import as_dict
from nearkin.runs.detector.reporting import (
    DetectorSummary,
    announce_detector,
    logging_steps,
    summarise_detector,
    write_detector_report,
)
from nearkin.runs.detector.verdict import finish_detector
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.session import Reporting, Session
from nearkin.settings.detector import DETECTOR_OPTIONS


def train_detector(
    data: Data, out: PathLike, *, config: PathLike | None = None, **settings: Any
) -> dict[str, Any]:
    """Train a detector into a run folder, or resume the run that is there.

    Args:
        data: frames with a box for each thing, or a list of such data sets. Labels are ignored.
        out: the run folder. The finished detector is its `model.onnx`.
        config: a TOML file of settings. Keywords override it.
        **settings: the flags of `nearkin train-detector`, as keywords.

    Returns:
        A summary, with the `threshold` that it chose, its `metrics` on the held-out frames (such
        as `ap50` and `recall`), and a `verdict` in words.
    """
    request, inputs = read_request(data, settings, DETECTOR_OPTIONS, config=config)
    session = Session(
        DETECTOR_COMMAND,
        RunFolder(as_path("out", out)),
        request,
        inputs,
        plan_detector,
        finish=finish_detector,
        reporting=Reporting(announce_detector, logging_steps, write_detector_report),
    )
    return as_dict(run_on_processes(request.given.get("processes", 1), _on_each_rank, session))


def _on_each_rank(session: Session) -> DetectorSummary:
    results = session()
    return on_leader(lambda: summarise_detector(results))
