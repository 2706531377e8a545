"""How a run stands, from the files in its folder."""

from typing import Any

from nearkin.files import read_json
from nearkin.methods import METHODS
from nearkin.models.model_file import read_description
from nearkin.pages.run_report import metrics_after
from nearkin.training.run_folder import RunFolder
from nearkin.training.setup import LabelUse

_MEASURED_ON = {
    "classes": "classes that it never trained on",
    "images": "held-out images of the classes that it trained on",
    "another set": "the validation set",
}


def summarise_run(run: RunFolder) -> dict[str, Any]:
    """Progress, the kept model's metrics beside the starting model's, and a verdict in words."""
    record = run.read_record()
    lines = run.read_metrics()
    kept = read_description(run.model)[1] if run.model.exists() else None
    latest = {kind: line[kind] for line in lines for kind in ("health", "round") if kind in line}
    step = max((line.get("step", line.get("after_step", 0)) for line in lines), default=0)
    summary = {
        "run": str(run.path),
        "method": record["method"],
        "step": step,
        "total_steps": record["total_steps"],
        "finished": step == record["total_steps"],
        "held_out": record["held_out"],
        "kept_step": kept and kept.step,
        "before": metrics_after(lines, 0, "validation"),
        "after": kept and kept.validation,
        "calibration": kept and kept.calibration,
        "health": latest.get("health"),
        "collapsed": any(metrics.get("collapsed") for metrics in latest.values()),
    }
    if run.compression.exists():
        metrics = summary["compression"] = read_json(run.compression)
        summary |= {"after": metrics["validation"], "calibration": metrics["calibration"]}
    state = "" if summary["finished"] else f"At step {step:,} of {record['total_steps']:,}. "
    if record["command"] == "compress":
        return {**summary, "verdict": state + _of_compression(summary)}
    return {**summary, "verdict": state + _of_training(summary, _uses_all_labels(record))}


def _uses_all_labels(record: dict[str, Any]) -> bool:
    """Version 1 of the record left that to the method's name."""
    labels = record.get("labels") or METHODS[record["method"]].labels_used
    return labels == LabelUse.REQUIRED


def _of_training(summary: dict[str, Any], uses_all_labels: bool) -> str:
    before, after = summary["before"], summary["after"]
    if summary["held_out"] == "nothing" and not uses_all_labels:
        alarm = "Training collapsed, so do not use this model. " if summary["collapsed"] else ""
        return (
            f"{alarm}With no "
            "labels to validate on, quality was not measured, and training may have made the model "
            "worse. About 200 labelled images, five each of 40 things, would measure it: give them "
            "as --validate."
        )
    if summary["held_out"] == "nothing":
        return "Nothing was held out, so quality was not measured. The last model is kept."
    if not (before and after):
        return "The starting model has not been measured yet."
    where = _MEASURED_ON[summary["held_out"]]
    if summary["kept_step"] == 0:
        return (
            f"Training has not improved mAP on {where}, so the run keeps the starting "
            f"model: Recall@1 {before['recall_at_1']:.1%}, mAP {before['map']:.1%}."
        )
    return f"On {where}, {_change(before, after)}."


def _of_compression(summary: dict[str, Any]) -> str:
    if "compression" not in summary:
        return "The ONNX file is written after the last step."
    metrics = summary["compression"]
    old, new = metrics["original"], metrics["compressed"]
    gain = (
        f"The file is {old['bytes'] / new['bytes']:.1f}× smaller than float32 ONNX, and runs "
        f"{new['images_per_second'] / old['images_per_second']:.1f}× as fast here."
    )
    if summary["after"]:
        return f"{gain} On the validation images, {_change(summary['before'], summary['after'])}."
    return (
        f"{gain} With no labels to validate on, retrieval was not measured; it finds "
        f"{metrics['agreement']['neighbors_kept']:.0%} of the original's nearest neighbours."
    )


def _change(before: dict[str, float], after: dict[str, float]) -> str:
    return (
        f"Recall@1 went from {before['recall_at_1']:.1%} to {after['recall_at_1']:.1%} and mAP "
        f"from {before['map']:.1%} to {after['map']:.1%}"
    )
