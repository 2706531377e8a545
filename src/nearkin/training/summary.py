"""How a run stands, from the files in its folder."""

from typing import Any

from nearkin.models.model_file import read_description
from nearkin.training.run_folder import RunFolder

_MEASURED_ON = {
    "classes": "classes that it never trained on",
    "images": "held-out images of the classes that it trained on",
    "another set": "the validation set",
}


def summarise_run(run: RunFolder) -> dict[str, Any]:
    """Progress, the kept model's metrics beside the starting model's, and a verdict in words."""
    record, lines = run.read_record(), run.read_metrics()
    facts = read_description(run.model)[1] if run.model.exists() else None
    validations = [line for line in lines if "validation" in line]
    step = max((line.get("step", 0) for line in lines), default=0)
    summary = {
        "run": str(run.path),
        "step": step,
        "total_steps": record["total_steps"],
        "finished": step == record["total_steps"],
        "held_out": record["held_out"],
        "kept_step": facts and facts.step,
        "before": next((x["validation"] for x in validations if x["after_step"] == 0), None),
        "after": facts and facts.validation,
        "calibration": facts and facts.calibration,
        "method": record["method"],
        "health": next((x["health"] for x in reversed(lines) if "health" in x), None),
        "collapsed": _has_collapsed(lines),
    }
    return {**summary, "verdict": _verdict(summary)}


def _has_collapsed(lines: list[dict[str, Any]]) -> bool:
    latest = {kind: line[kind] for line in lines for kind in ("health", "round") if kind in line}
    return any(figures.get("collapsed") for figures in latest.values())


def _verdict(summary: dict[str, Any]) -> str:
    before, after = summary["before"], summary["after"]
    state = (
        ""
        if summary["finished"]
        else f"At step {summary['step']:,} of {summary['total_steps']:,}. "
    )
    if summary["held_out"] == "nothing" and summary["method"] != "supervised":
        finding = "Training collapsed, so do not use this model. " if summary["collapsed"] else ""
        return (
            f"{state}{finding}With no labels to validate on, quality was not measured, and "
            "training may have made the model worse. About 200 labelled images, five each of 40 "
            "things, would measure it: give them as --validate."
        )
    if summary["held_out"] == "nothing":
        return f"{state}Nothing was held out, so quality was not measured. The last model is kept."
    if not (before and after):
        return f"{state}The starting model has not been measured yet."
    where = _MEASURED_ON[summary["held_out"]]
    if summary["kept_step"] == 0:
        return (
            f"{state}Training has not improved mAP on {where}, so the run keeps the starting "
            f"model: Recall@1 {before['recall_at_1']:.1%}, mAP {before['map']:.1%}."
        )
    return (
        f"{state}On {where}, Recall@1 went from {before['recall_at_1']:.1%} to "
        f"{after['recall_at_1']:.1%} and mAP from {before['map']:.1%} to {after['map']:.1%}."
    )
