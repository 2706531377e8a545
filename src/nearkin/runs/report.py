"""A run's `report.html`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nearkin.data.skipped import SKIPPED_FILE
from nearkin.metrics.rankings import METRIC_NAMES
from nearkin.pages.charts import line_chart, map_chart, score_chart, tradeoff_chart
from nearkin.pages.rendering import write_page
from nearkin.progress import log
from nearkin.records import JsonObject, as_dict
from nearkin.runs.next_steps import next_steps
from nearkin.runs.outcomes import Point
from nearkin.runs.results import Results
from nearkin.runs.summary import summarise_run

_MOST_POINTS = 400
# For each chart: where in a line its metrics are, and their names.
_CURVES = {
    "Validation": ("validation", {key: METRIC_NAMES[key] for key in ("recall_at_1", "map")}),
    "Training loss": (None, {"loss": "loss", "pair_loss": "pair loss", "box_loss": "box loss"}),
    "Training accuracy among the sampled classes": (None, {"top1": "top-1", "top5": "top-5"}),
    "The linear probe, on training batches": (None, {"probe_top1": "top-1", "probe_top5": "top-5"}),
    "A linear probe, within the validation set": ("probe", {"top1": "top-1", "top5": "top-5"}),
    "Effective rank: a steep fall is a collapse": ("health", {"effective_rank": "rank"}),
    "Neighbours shared with the starting model": ("health", {"neighbors_kept": "share"}),
    "Clusters": (
        "round",
        {
            "agreement": "agreement with the last",
            "largest_share": "largest",
            "unassigned_share": "in none",
        },
    ),
}


def write_report(results: Results, others: Sequence[Results] = ()) -> None:
    """The models of `others` join the run's own in the plots of size and latency."""
    summary, examples = summarise_run(results), results.examples
    threshold = summary.calibration.threshold if summary.calibration else None
    points = _with_points_of(_points(results), others)
    seconds: Counter[str] = Counter()
    for line in results.lines:
        seconds.update(line.get("seconds", {}))
    write_page(
        results.run.report,
        "report.html",
        summary=as_dict(summary),
        record=results.record,
        data=["/".join(Path(name).parts[-2:]) for name in results.record.data],
        metric_names=METRIC_NAMES,
        stages=_stages(results),
        curves=curves(results.lines),
        points=points,
        tradeoffs=_tradeoffs(points),
        examples=examples,
        next_steps=next_steps(summary, results.record, bool(examples.get("worst"))),
        scores=score_chart(examples["scores"], threshold) if "scores" in examples else None,
        map=map_chart(*examples["map"]) if "map" in examples else None,
        seconds=dict(seconds.most_common()),
        has_skipped=(results.run.path / SKIPPED_FILE).exists(),
        config=results.config,
    )


def _stages(results: Results) -> list[tuple[str, JsonObject | None, JsonObject]]:
    """The validation and the agreement after each finished stage of a compression."""
    record = results.record
    if record.stages is None:
        return []
    return [
        (name, results.logged_after(end, "validation"), agreement)
        for name, end in zip(("original", *record.stages), (0, *record.round_ends), strict=True)
        if (agreement := results.logged_after(end, "health"))
    ]


def _points(results: Results) -> list[Point]:
    """Those of a finished `distill` or `compress` run."""
    outcome = results.distillation or results.compression
    return (outcome and outcome.points) or []


def _with_points_of(own: list[Point], others: Sequence[Results]) -> list[Point]:
    """Also the points of other runs, each once, if the same images scored them."""
    points = list(own)
    for other in others:
        theirs, path = _points(other), other.run.path
        images = {point.images for point in (*own, *theirs)}
        if not (own and theirs) or len(images) > 1 or None in images:
            log.warning(f"The report leaves out {path}, as other images or none scored it.")
            continue
        known = {(point.bytes, point.recall_at_1, point.runtime) for point in points}
        new = [each for each in theirs if (each.bytes, each.recall_at_1, each.runtime) not in known]
        points += [replace(point, name=f"{path.name}: {point.name}") for point in new]
    return points


def _tradeoffs(points: list[Point]) -> dict[str, str]:
    if not points or points[0].recall_at_1 is None:
        return {}

    def chart(costs: list[float], label: str) -> str:
        scored = [
            (cost, point.recall_at_1, point.recall_at_1_interval)
            for cost, point in zip(costs, points, strict=True)
            if point.recall_at_1 is not None and point.recall_at_1_interval is not None
        ]
        return tradeoff_chart(scored, label)

    megabytes = [point.bytes / 1e6 for point in points]
    milliseconds = [1000 / point.images_per_second for point in points]
    return {
        "Accuracy against size": chart(megabytes, "MB"),
        "Accuracy against latency": chart(milliseconds, "ms for each image"),
    }


def curves(lines: list[JsonObject]) -> dict[str, str]:
    charts = {}
    for title, (kind, names) in _CURVES.items():
        rows = [
            {"step": line.get("after_step", line.get("before_step")), **line[kind]}
            if kind
            else line
            for line in lines
            if (kind or "loss") in line
        ]
        with_key = {key: [row for row in rows if key in row] for key in names}
        if series := {names[key]: _curve(its, key) for key, its in with_key.items() if its}:
            charts[title] = line_chart(series)
    return charts


def _curve(rows: list[JsonObject], key: str) -> tuple[list[float], list[float]]:
    """Steps and values, averaged over neighbours when there are many."""
    points = np.array([(row["step"], row[key]) for row in rows])
    means = np.array(
        [part.mean(0) for part in np.array_split(points, min(len(rows), _MOST_POINTS))]
    )
    return means[:, 0].tolist(), means[:, 1].tolist()
