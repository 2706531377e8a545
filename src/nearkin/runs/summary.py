"""How a run stands, from the files in its folder."""

from typing import Any

from nearkin.files import read_json
from nearkin.models.model_file import read_description
from nearkin.pages.run_report import metrics_after
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.sentences import verdict_of
from nearkin.runs.trial_log import TrialLog


def summarise_run(run: RunFolder) -> dict[str, Any]:
    """Progress, the kept model's metrics beside the starting model's, and a verdict in words."""
    record = run.read_record()
    lines = run.read_metrics()
    judged = run.validated_model if run.validated_model.exists() else run.model
    kept = read_description(judged)[1] if judged.exists() else None
    latest = {kind: line[kind] for line in lines for kind in ("health", "round") if kind in line}
    step = max((line.get("step", line.get("after_step", 0)) for line in lines), default=0)
    expected = read_json(run.verdict) if run.verdict.exists() else None
    if expected and not (kept and expected["step"] == kept.step):  # training has gone on since
        expected = None
    summary = {
        "run": str(run.path),
        "method": record["method"],
        "step": step,
        "total_steps": record["total_steps"],
        "finished": step == record["total_steps"] and record.get("refit") != "pending",
        "held_out": record["held_out"],
        "kept_step": kept and kept.step,
        "before": metrics_after(lines, 0, "validation"),
        "after": kept and kept.validation,
        "expected_recall_at_1": expected and expected["recall_at_1"],
        "expected_recall_at_1_interval": expected and expected["recall_at_1_interval"],
        "expected": expected,
        "refitted": record.get("refit") == "done",
        "calibration": kept and kept.calibration,
        "health": latest.get("health"),
        "collapsed": any(metrics.get("collapsed") for metrics in latest.values()),
        "warnings": run.read_warnings(),
    }
    if trials := TrialLog.read(run):
        summary["trials"] = [trial.describe() for trial in trials.done]
    if run.compression.exists():
        metrics = summary["compression"] = read_json(run.compression)
        summary |= {"after": metrics["validation"], "calibration": metrics["calibration"]}
    if run.distillation.exists():
        summary["distillation"] = read_json(run.distillation)
    return {**summary, "verdict": verdict_of(summary, record)}
