"""What a detector's run says: its plan, its log, its summary and its `report.html`."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nearkin.distributed.ranks import is_leader, world_size
from nearkin.methods.detector import Settings
from nearkin.pages.rendering import write_page
from nearkin.planning.plan import Plan
from nearkin.progress import log
from nearkin.records import as_dict
from nearkin.runs.detector.verdict import DetectorMetrics, DetectorVerdict
from nearkin.runs.listeners.choosing import list_skipped
from nearkin.runs.listeners.metrics_file import MetricsFile
from nearkin.runs.listeners.tensorboard import TensorBoard
from nearkin.runs.report import curves
from nearkin.runs.results import Results
from nearkin.settings.request import Request
from nearkin.training.loop import Trainer
from nearkin.wording import counted, span

_POOR_AP = 0.7


@dataclass(frozen=True)
class DetectorSummary:
    """`threshold` is None until the run is finished, and `metrics` also if nothing is held out."""

    run: str
    step: int
    total_steps: int
    finished: bool
    held_out: str
    threshold: float | None
    metrics: DetectorMetrics | None
    warnings: list[str]
    verdict: str = ""


def announce_detector(plan: Plan[Settings], request: Request) -> None:
    for note in plan.notes:
        log.info(note)
    setup, side = plan.setup, round(math.sqrt(plan.settings.framing.area))
    log.info(
        f"{setup.embedder.spec.backbone}, on frames of about {side} × {side} pixels: "
        f"{setup.length.steps:,} steps of batch {setup.batches.batch_size} in "
        f"{setup.updates.precision} on {world_size()} × {setup.embedder.device.type}."
    )


@contextmanager
def logging_steps(
    trainer: Trainer, results: Results, plan: Plan[Settings], *_: object
) -> Iterator[None]:
    listeners = trainer.events.listeners
    listeners += [MetricsFile(results), partial(list_skipped, results.run, plan)]
    with ExitStack() as stack:
        if is_leader() and plan.runtime.log_to == "tensorboard":
            listeners.append(stack.enter_context(closing(TensorBoard(results.run.tensorboard))))
        yield


def summarise_detector(results: Results) -> DetectorSummary:
    record, verdict = results.record, DetectorVerdict.read(results.run)
    summary = DetectorSummary(
        run=str(results.run.path),
        step=max((line.get("step", 0) for line in results.lines), default=0),
        total_steps=record.total_steps,
        finished=verdict is not None,
        held_out=record.held_out,
        threshold=verdict.threshold if verdict else None,
        metrics=verdict.metrics if verdict else None,
        warnings=list(dict.fromkeys(results.warnings)),  # a resumed run repeats them
    )
    return replace(summary, verdict=" ".join(_sentences(summary)))


def write_detector_report(results: Results) -> None:
    summary = summarise_detector(results)
    write_page(
        results.run.report,
        "detector.html",
        summary=as_dict(summary),
        sentences=_sentences(summary),
        notes=results.record.notes,
        data=["/".join(Path(name).parts[-2:]) for name in results.record.data],
        frames=results.examples.get("frames", []),
        curves=curves(results.lines),
        config=results.config,
    )


def _sentences(summary: DetectorSummary) -> list[str]:
    if not summary.finished:
        return [
            f"The run is at step {summary.step:,} of {summary.total_steps:,}.",
            "Its last step writes model.onnx.",
        ]
    if (metrics := summary.metrics) is None:
        return [
            "The detector is not measured, as no frames were held out.",
            f"Its threshold, {summary.threshold:g}, is only the usual one.",
        ]
    sentences = [
        f"The detector finds {metrics.recall:.0%} ({span(metrics.recall_interval)}) of the things "
        f"in {counted(metrics.frames, 'held-out frame')}, with "
        f"{metrics.false_boxes_per_frame:.2f} false boxes a frame.",
        f"Its AP50 is {metrics.ap50:.1%}, and it chose the threshold {summary.threshold:g}.",
    ]
    if summary.held_out == "time":
        sentences.append("Those frames follow the ones that trained, so new places will be harder.")
    if metrics.ap50 < _POOR_AP:
        sentences.append(
            "That is poor. Look in the report for things that lack a box; then add frames, raise "
            "--steps, or for small things raise --size."
        )
    return sentences
