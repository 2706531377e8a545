"""A run's verdict, in plain words."""

from nearkin.data.holdout import FEWEST_TO_JUDGE
from nearkin.methods import METHODS
from nearkin.metrics.retrieval import RetrievalMetrics
from nearkin.models.agreement import Agreement, doubt_about, in_words
from nearkin.records import as_dict
from nearkin.runs.outcomes import Distillation, Expectation, Naming, RecallChange, Summary
from nearkin.runs.record import RunRecord
from nearkin.settings.train import QUICK_BACKBONE
from nearkin.training.setup import LabelUse
from nearkin.wording import percent, span, with_interval

_WIDEST_USEFUL_INTERVAL = 0.4
_FEWEST_QUERIES = 50
_SMALL_SIDE = 64
_MEASURED_ON = {
    "new": "classes that it never trained on",
    "trained": "other images of classes that it trained on",
    "mixed": "validation classes, some of which it trained on",
    "unknown": "classes that this run never trained on (its starting model may have)",
}
_VERSION_1_NOVELTY = {"classes": "new", "images": "trained", "another set": "unknown"}


def verdict_of(summary: Summary, record: RunRecord) -> str:
    sentences = []
    if summary.step < summary.total_steps:
        sentences.append(f"At step {summary.step:,} of {summary.total_steps:,}.")
    if record.command == "compress":
        sentences.append(_of_compression(summary))
    elif summary.held_out == "nothing" and record.command == "distill":
        sentences.append("With no labels to validate on, retrieval was not measured.")
    elif summary.held_out == "nothing":
        sentences.append(_of_unmeasured(summary, record))
    elif summary.before and summary.after:
        sentences += _of_training(summary, record, summary.before, summary.after)
    else:
        sentences.append("The starting model has not been measured yet.")
    if summary.distillation:
        sentences += _of_student(summary.distillation)
        sentences += _of_direct_training(summary.distillation, record)
    return " ".join(sentences)


def _of_student(metrics: Distillation) -> list[str]:
    *teachers, student = metrics.points
    size = sum(teacher.bytes for teacher in teachers) / student.bytes
    speed = sum(student.images_per_second / each.images_per_second for each in teachers)
    whom = "its teacher" if len(teachers) == 1 else "its teachers together"
    sentences = [f"The student is {size:.1f}× smaller than {whom}, and {speed:.1f}× as fast here."]
    if metrics.agreement is None:
        return [*sentences, "It has an embedding space of its own."]
    return [*sentences, _of_agreement(metrics.agreement)]


def _of_direct_training(metrics: Distillation, record: RunRecord) -> list[str]:
    student, direct = metrics.points[-1].recall_at_1, metrics.direct
    height, width = record.spec["size"]
    command = f"`nearkin train` and --backbone {record.spec['backbone']} --size {height}x{width}"
    if record.labels == LabelUse.OPTIONAL and record.novelty == "trained":
        return [
            "It or its teacher has trained on the validation classes, so this run cannot tell "
            "whether training on the labels alone would do better on new ones. Give new classes "
            f"as --validate, or compare with {command}."
        ]
    if direct is None or student is None:
        return []
    found = (
        f"Trained directly on the labels, the same network has a Recall@1 of "
        f"{direct.recall_at_1:.1%}, and the student {student:.1%}"
    )
    doubt = "" if direct.is_beyond_noise else ", though that could be noise"
    if direct.recall_at_1 <= student:
        return [f"{found}, so the student is no worse{doubt}."]
    return [f"{found}, so the student is worse{doubt}. Give it more --epochs, or use {command}."]


def _of_agreement(agreement: Agreement) -> str:
    return doubt_about(agreement) or f"It can search its original's gallery: {in_words(agreement)}."


def _of_unmeasured(summary: Summary, record: RunRecord) -> str:
    # Version 1 of the record left the use of labels to the method's name.
    labels = record.labels or METHODS[record.method].labels_used
    if labels == LabelUse.REQUIRED:
        return "Nothing was held out, so quality was not measured. The last model is kept."
    alarm = "Training collapsed, so do not use this model. " if summary.collapsed else ""
    return (
        f"{alarm}With no labels to validate on, quality was not measured, and training may have "
        "made the model worse. About 200 labelled images, five each of 40 things, would measure "
        "it: give them as --validate."
    )


def _of_training(
    summary: Summary, record: RunRecord, before: RetrievalMetrics, after: RetrievalMetrics
) -> list[str]:
    novelty = record.novelty or _VERSION_1_NOVELTY[summary.held_out]
    sentences = _of_expectation(summary.expected, record, novelty) if summary.expected else []
    where = _MEASURED_ON[novelty]
    if summary.kept_step == 0:
        sentences.append(
            f"Training has not improved mAP on {where}, so the run keeps the starting model: "
            f"Recall@1 {_figure(before, 'recall_at_1')}, mAP {_figure(before, 'map')}."
        )
    else:
        sentences.append(f"In validation, on {where}, {_change(before, after)}.")
    if summary.refitted:
        sentences.append(
            "These figures come from a first run. The saved model then trained on the held-out "
            "images too, and has not been measured."
        )
    elif record.refit == "pending":
        sentences.append("The second run, for --refit, is still to finish.")
    if summary.finished and could_be_more_accurate(record):
        sentences.append("For more accuracy on photos, at more cost, try --recipe accurate.")
    return sentences


def could_be_more_accurate(record: RunRecord) -> bool:
    is_quick = record.spec["backbone"] == QUICK_BACKBONE
    suits_it = max(record.spec["size"]) <= _SMALL_SIDE  # drawings and tiny images
    return is_quick and not suits_it and record.labels == LabelUse.REQUIRED


def _of_expectation(expected: Expectation, record: RunRecord, novelty: str) -> list[str]:
    low, high = expected.recall_at_1_interval
    who = "a new identity" if novelty == "new" else "an identity"
    when = f" from another {record.groups}" if record.groups else ""
    sentences = [
        f"Among {expected.identities:,} identities, expect the first result for a photo of "
        f"{who}{when} to be right {expected.recall_at_1:.0%} of the time (95% interval "
        f"{span([low, high])}; chance {expected.chance_recall_at_1:.1%})."
    ]
    count = expected.measured_identities
    if count < FEWEST_TO_JUDGE or high - low > _WIDEST_USEFUL_INTERVAL:
        sentences.insert(0, f"The data is too small to judge: only {count} classes were measured.")
    if novelty in ("trained", "mixed"):
        sentences.append("Identities that it never trained on will score lower.")
    if expected.optimism is not None:
        points = 100 * expected.optimism
        sentences.append(f"That is after taking off {points:.1f} points for picking among trials.")
    if expected.has_bursts:
        sentences.append("That is probably too high, as the photos seem to come in bursts.")
    if expected.naming:
        sentences.append(_of_naming(expected.naming))
    return sentences


def _of_naming(naming: Naming) -> str:
    means = ", with details," if naming.with_details else ""
    fewer = "A larger one will name fewer."
    if naming.is_hopeful:
        fewer = "Expect fewer in a larger one, or from photos of another day."
    return (
        f"A gallery of the held-out identities{means} names {naming.named_right:.0%} of their "
        f"photos ({span(naming.named_right_interval)}) while it lets in "
        f"{percent(naming.false_accept_rate)} of strangers. {fewer}"
    )


def _of_compression(summary: Summary) -> str:
    if (metrics := summary.compression) is None:
        return "The ONNX file is written after the last step."
    old = metrics.original
    new = metrics.compressed
    gain = (
        f"The file is {old.bytes / new.bytes:.1f}× smaller than float32 ONNX, and runs "
        f"{new.images_per_second / old.images_per_second:.1f}× as fast here."
    )
    agreement = metrics.agreement
    # Earlier releases measured it on training images, and did not say how many.
    fitness = f" {_of_agreement(agreement)}" if "images" in agreement else ""
    if summary.after and summary.before:
        loss = _of_loss(summary.before, summary.after, metrics.change)
        return f"{gain} {loss}{fitness}"
    return f"{gain} With no labels to validate on, retrieval was not measured.{fitness}"


def _of_loss(before: RetrievalMetrics, after: RetrievalMetrics, change: RecallChange | None) -> str:
    queries = after.queries
    if queries < _FEWEST_QUERIES:
        return f"The {queries} validation images are too few to show what that costs in Recall@1."
    if change and not change.is_beyond_noise:
        return (
            f"On the validation images, its Recall@1 of {_figure(after, 'recall_at_1')} "
            f"cannot be told from the original's {before.recall_at_1:.1%}."
        )
    return f"On the validation images, {_change(before, after)}."


def _figure(metrics: RetrievalMetrics, name: str) -> str:
    return with_interval(as_dict(metrics), name)


def _change(before: RetrievalMetrics, after: RetrievalMetrics) -> str:
    chance = after.chance_recall_at_1
    return (
        f"Recall@1 went from {before.recall_at_1:.1%} to {_figure(after, 'recall_at_1')}"
        f"{'' if chance is None else f', where chance is {chance:.1%},'} and mAP from "
        f"{before.map:.1%} to {_figure(after, 'map')}"
    )
