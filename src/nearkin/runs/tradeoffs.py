"""Accuracy against size and speed, for the models of related runs."""

import hashlib
from collections.abc import Sequence
from typing import Any

from nearkin.evaluation.validating import Measurement
from nearkin.files import read_json
from nearkin.progress import log
from nearkin.runs.run_folder import RunFolder

Point = dict[str, Any]


def point_of(
    name: str,
    measured: Measurement | None,
    size: int,
    images_per_second: float,
    runtime: str = "onnxruntime",
) -> Point:
    """`images` tells which points were scored on the same images, and so can be compared."""
    point = {"name": name, "bytes": size, "images_per_second": images_per_second}
    point["runtime"] = runtime
    if measured is None:
        return point
    labels = measured.queries[0].labels
    classes = repr([labels.names.tolist(), labels.counts().tolist(), measured.metrics.queries])
    return point | {
        "recall_at_1": measured.metrics.recall_at_1,
        "recall_at_1_interval": measured.metrics.recall_at_1_interval,
        "images": hashlib.sha256(classes.encode()).hexdigest()[:16],
    }


def read_points(run: RunFolder) -> list[Point]:
    """Those of a finished `distill` or `compress` run."""
    files = [file for file in (run.distillation, run.compression) if file.exists()]
    return [point for file in files for point in read_json(file).get("points", [])]


def with_points_of(own: Sequence[Point], others: Sequence[RunFolder]) -> list[Point]:
    """Also the points of other runs, each once, if the same images scored them."""
    points = list(own)
    for run in others:
        theirs = read_points(run)
        images = {point.get("images") for point in (*own, *theirs)}
        if not (own and theirs) or len(images) > 1 or None in images:
            log.warning(f"The report leaves out {run.path}, as other images or none scored it.")
            continue
        known = {_identity(point) for point in points}
        new = [point for point in theirs if _identity(point) not in known]
        points += [point | {"name": f"{run.path.name}: {point['name']}"} for point in new]
    return points


def _identity(point: Point) -> tuple[Any, ...]:
    return point["bytes"], point["recall_at_1"], point["runtime"]
