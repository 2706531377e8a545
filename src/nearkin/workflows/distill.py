"""Train a small model to give a larger one's embeddings."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from nearkin.data.readers import Data
from nearkin.embedding.model import ModelLike
from nearkin.errors import require
from nearkin.files import PathLike, as_path
from nearkin.planning.distill import plan_distillation
from nearkin.planning.requests import read_request
from nearkin.records import as_dict
from nearkin.runs.launching import launch
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.session import Session
from nearkin.runs.student import judge_student
from nearkin.settings.distill import DISTILL_OPTIONS


def distill(
    teacher: ModelLike | Sequence[ModelLike],
    data: Data,
    out: PathLike,
    *,
    config: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a student into a run folder, or resume the run that is there.

    Args:
        teacher: a model, or where it is saved. The student shares its embedding space. A list of
            teachers gives a new space, which joins theirs.
        data: images like those that the student will see. Labels are used where there are any.
        out: the run folder.
        config: a TOML file of settings. Keywords override it.
        **settings: the flags of `nearkin distill`, as keywords.

    Returns:
        The summary that `train` gives, with the comparison to the teacher under `distillation`.
    """
    teachers: list[Any] = list(teacher) if isinstance(teacher, list | tuple) else [teacher]
    require(teachers, "teacher is empty. Give at least one model.")
    request, inputs = read_request(data, settings, DISTILL_OPTIONS, config=config)
    run = RunFolder(as_path("out", out))
    planner = partial(plan_distillation, teachers)
    finish = partial(judge_student, inputs)
    session = Session("distill", run, request, inputs, planner, finish=finish)
    return as_dict(launch(session))
