"""A run's `report.html`."""

import json
from typing import Any

import numpy as np

from nearkin.metrics.retrieval import METRIC_NAMES
from nearkin.pages.rendering import line_chart, write_page
from nearkin.training.run_folder import RunFolder
from nearkin.training.summary import summarise_run

_MOST_POINTS = 400


def write_report(run: RunFolder) -> None:
    """Write the page from whatever the run has saved so far."""
    summary, record = summarise_run(run), run.read_record()
    write_page(
        run.report,
        "report.html",
        summary=summary,
        record=record,
        metric_names=METRIC_NAMES,
        charts=_charts(run.read_metrics()),
        searches=json.loads(run.examples.read_text("utf-8")) if run.examples.exists() else [],
        config=run.config.read_text("utf-8") if run.config.exists() else "",
    )


def _charts(lines: list[dict[str, Any]]) -> dict[str, str]:
    training = [line for line in lines if "loss" in line]
    validation = [{"step": x["after_step"], **x["validation"]} for x in lines if "validation" in x]
    wanted = {
        "Validation": (validation, {key: METRIC_NAMES[key] for key in ("recall_at_1", "map")}),
        "Training loss": (training, {"loss": "loss", "pair_loss": "pair loss"}),
        "Training accuracy among the sampled classes": (
            training,
            {"top1": "top-1", "top5": "top-5"},
        ),
    }
    return {
        title: line_chart(series)
        for title, (rows, names) in wanted.items()
        if (
            series := {
                name: _curve(rows, key) for key, name in names.items() if rows and key in rows[0]
            }
        )
    }


def _curve(rows: list[dict[str, Any]], key: str) -> tuple[list[float], list[float]]:
    """Steps and values, averaged over neighbours when there are many."""
    points = np.array([(row["step"], row[key]) for row in rows])
    means = np.array(
        [part.mean(0) for part in np.array_split(points, min(len(rows), _MOST_POINTS))]
    )
    return means[:, 0].tolist(), means[:, 1].tolist()
