"""How a run stands."""

import dataclasses

from nearkin.metrics.retrieval import RetrievalMetrics
from nearkin.metrics.verification import PairRates
from nearkin.records import JsonObject, Record, from_dict
from nearkin.runs.outcomes import Summary
from nearkin.runs.results import Results
from nearkin.runs.sentences import verdict_of


def summarise_run(results: Results) -> Summary:
    """Progress, the kept model's metrics beside the starting model's, and a verdict in words."""
    record, lines, kept = results.record, results.lines, results.kept
    latest = {kind: line[kind] for line in lines for kind in ("health", "round") if kind in line}
    step = max((line.get(key, 0) for line in lines for key in ("step", "after_step")), default=0)
    expected = results.expected
    if expected and not (kept and expected.step == kept.step):  # training has gone on since
        expected = None
    naming = expected.naming if expected else None
    after = _as_record(RetrievalMetrics, kept.validation if kept else None)
    calibration = _as_record(PairRates, kept.calibration if kept else None)
    if results.compression:
        after, calibration = results.compression.validation, results.compression.calibration
    summary = Summary(
        run=str(results.run.path),
        method=record.method,
        step=step,
        total_steps=record.total_steps,
        finished=step == record.total_steps and record.refit != "pending",
        held_out=record.held_out,
        kept_step=kept.step if kept else None,
        before=_as_record(RetrievalMetrics, results.logged_after(0, "validation")),
        after=after,
        expected_recall_at_1=expected.recall_at_1 if expected else None,
        expected_recall_at_1_interval=expected.recall_at_1_interval if expected else None,
        expected_named_right=naming.named_right if naming else None,
        expected_named_right_interval=naming.named_right_interval if naming else None,
        expected=expected,
        refitted=record.refit == "done",
        calibration=calibration,
        health=latest.get("health"),
        collapsed=any(metrics.get("collapsed") for metrics in latest.values()),
        warnings=list(dict.fromkeys(results.warnings)),  # a resumed run repeats them
        trials=[trial.summary for trial in results.trials.done] if results.trials else None,
        compression=results.compression,
        distillation=results.distillation,
    )
    return dataclasses.replace(summary, verdict=verdict_of(summary, record))


def _as_record(kind: type[Record], stored: JsonObject | None) -> Record | None:
    return from_dict(kind, stored) if stored else None
