"""A run's `report.html`."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.metrics.rankings import METRIC_NAMES
from nearkin.pages.charts import line_chart, map_chart, score_chart, tradeoff_chart
from nearkin.pages.rendering import write_page

_MOST_POINTS = 400
# For each chart: where in a line its metrics are, and their names.
_CURVES = {
    "Validation": ("validation", {key: METRIC_NAMES[key] for key in ("recall_at_1", "map")}),
    "Training loss": (None, {"loss": "loss", "pair_loss": "pair loss"}),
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


def write_run_page(
    path: Path,
    *,
    summary: dict[str, Any],
    record: dict[str, Any],
    lines: list[dict[str, Any]],
    examples: dict[str, Any],
    config: str,
    has_skipped: bool,
    points: list[dict[str, Any]],
) -> None:
    """`record` is what `run.json` holds, and `lines` are those of `metrics.jsonl`.

    `points` are models to compare by accuracy, size and speed.
    """
    threshold = (summary["calibration"] or {}).get("threshold")
    seconds: Counter[str] = Counter()
    for line in lines:
        seconds.update(line.get("seconds", {}))
    write_page(
        path,
        "report.html",
        summary=summary,
        record=record,
        data=["/".join(Path(name).parts[-2:]) for name in record["data"]],
        metric_names=METRIC_NAMES,
        stages=_stages(record, lines),
        curves=_curves(lines),
        points=points,
        tradeoffs=_tradeoffs(points),
        examples=examples,
        scores=score_chart(examples["scores"], threshold) if "scores" in examples else None,
        map=map_chart(*examples["map"]) if "map" in examples else None,
        seconds=dict(seconds.most_common()),
        has_skipped=has_skipped,
        config=config,
    )


def metrics_after(lines: list[dict[str, Any]], step: int, kind: str) -> dict[str, Any] | None:
    """The "validation" or "health" that was logged after a step."""
    return next((x[kind] for x in lines if x.get("after_step") == step and kind in x), None)


def _stages(record: dict[str, Any], lines: list[dict[str, Any]]) -> list[tuple[str, Any, Any]]:
    """The validation and the agreement after each finished stage of a compression."""
    if "stages" not in record:
        return []
    ends = zip(("original", *record["stages"]), (0, *record["round_ends"]), strict=True)
    rows = [
        (name, metrics_after(lines, end, "validation"), metrics_after(lines, end, "health"))
        for name, end in ends
    ]
    return [row for row in rows if row[2]]


def _tradeoffs(points: list[dict[str, Any]]) -> dict[str, str]:
    if not points or "recall_at_1" not in points[0]:
        return {}

    def chart(costs: list[float], label: str) -> str:
        scores = [(point["recall_at_1"], point["recall_at_1_interval"]) for point in points]
        return tradeoff_chart([(c, *score) for c, score in zip(costs, scores, strict=True)], label)

    megabytes = [point["bytes"] / 1e6 for point in points]
    milliseconds = [1000 / point["images_per_second"] for point in points]
    return {
        "Accuracy against size": chart(megabytes, "MB"),
        "Accuracy against latency": chart(milliseconds, "ms for each image"),
    }


def _curves(lines: list[dict[str, Any]]) -> dict[str, str]:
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


def _curve(rows: list[dict[str, Any]], key: str) -> tuple[list[float], list[float]]:
    """Steps and values, averaged over neighbours when there are many."""
    points = np.array([(row["step"], row[key]) for row in rows])
    means = np.array(
        [part.mean(0) for part in np.array_split(points, min(len(rows), _MOST_POINTS))]
    )
    return means[:, 0].tolist(), means[:, 1].tolist()
