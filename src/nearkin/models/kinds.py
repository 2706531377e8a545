"""Telling a detector from an embedding model, for when one is given in place of the other."""

from contextlib import suppress
from pathlib import Path

from nearkin.errors import InputError
from nearkin.files import read_json

DETECTOR_COMMAND = "train-detector"


def command_of_run(folder: Path) -> str | None:
    """What made a run, or the run that a checkpoint is in. None for anything else."""
    run = folder.parent.parent if folder.parent.name == "checkpoints" else folder
    with suppress(OSError, InputError):
        return read_json(run / "run.json").get("command")
    return None


def is_of_a_detector_run(folder: Path) -> bool:
    return command_of_run(folder) == DETECTOR_COMMAND


def not_an_embedding_model(name: object) -> str:
    return (
        f"{name} is a detector, which finds things but does not tell them apart. Give it to "
        "`nearkin detect` or as a gallery's --detector. A MODEL comes from `nearkin train`."
    )


def not_a_detector(name: object) -> str:
    return (
        f"{name} is an embedding model, which tells things apart but does not find them. A "
        "detector comes from `nearkin train-detector`, or is a transformers object detector."
    )
