"""The commands that a report offers, the most pressing first."""

import os
import shlex
from typing import NamedTuple

from nearkin.runs.outcomes import Summary
from nearkin.runs.record import RunRecord
from nearkin.runs.sentences import could_be_more_accurate

_YOUR_DATA = "photos/"


class NextStep(NamedTuple):
    purpose: str
    commands: list[str]


def next_steps(summary: Summary, record: RunRecord, has_mistakes: bool) -> list[NextStep]:
    if not summary.finished:
        return [NextStep("Run the same command again, without any --stop-after, to resume.", [])]
    run = summary.run
    data = record.data if all(map(os.path.exists, record.data)) else [_YOUR_DATA]
    steps = [
        NextStep(
            "Enrol the things that you know, and ask which of them a new photo shows.",
            [
                _command("gallery", "add", "known/", *data, "--model", run),
                _command("identify", "known/", "new.jpg"),
            ],
        )
    ]
    if summary.expected is None:
        purpose = "Measure the model on labelled photos that it has not trained on."
        steps.insert(0, NextStep(purpose, [_command("eval", run, "test-photos/")]))
    if has_mistakes:
        purpose = "If a mistake above looks right to you, a label may be wrong. Look for more."
        steps.append(NextStep(purpose, [_command("audit", run, data[0], "--out", "audit/")]))
    if could_be_more_accurate(record):
        purpose = "Train a more accurate model. With no flags, nearkin chooses one from the data."
        steps.append(NextStep(purpose, [_command("train", *data, "--out", "better-run/")]))
    if record.command != "compress":
        purpose = "Make a small, quick file that runs without PyTorch."
        steps.append(NextStep(purpose, [_command("compress", run, *data, "--out", "small/")]))
    return steps


def _command(*words: str) -> str:
    return shlex.join(["nearkin", *words])
