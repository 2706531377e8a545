"""Whether a student's network would have done better without its teacher."""

import math
import shutil
from functools import partial
from typing import Any

import numpy as np

from nearkin.distributed.messages import on_leader
from nearkin.evaluation.validating import Measurement
from nearkin.files import read_json
from nearkin.metrics.intervals import is_clearly_better, mean_of_queries
from nearkin.planning.direct import plan_direct_training
from nearkin.planning.plan import Inputs, Plan
from nearkin.planning.train import training_options
from nearkin.progress import log, quietly
from nearkin.runs.listeners.selection import compared_sums
from nearkin.runs.listeners.trial import TrialScores
from nearkin.runs.outcomes import DirectTraining
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.session import Session
from nearkin.settings.config import without_auto
from nearkin.settings.request import Request
from nearkin.training.setup import Defaults

_SHARED_SETTINGS = (
    *("backbone", "weights", "size", "pooling", "stages", "last_stride", "dim"),
    *("augment", "batch_size", "seed", "precision", "device"),
)


def train_directly(
    results: Results, plan: Plan[Any], inputs: Inputs, student: Measurement
) -> DirectTraining:
    """A trial with `train`'s defaults, and no longer than the student's run. Collective."""
    length = plan.setup.length
    steps = min(length.steps, math.ceil(Defaults.epochs * length.steps_per_epoch))
    saved = without_auto(results.settings)
    settings = {name: saved[name] for name in _SHARED_SETTINGS if name in saved}
    request = Request(settings | {"steps": steps, "validate_every": steps}, training_options())
    folder = RunFolder(results.run.direct)
    file = folder.path / "scores.json"
    scores = on_leader(lambda: read_json(file) if file.exists() else {})  # if resumed
    log.info(f"The student is behind its teacher. Comparing it with {steps:,} steps on the labels.")
    planner, scorer = partial(plan_direct_training, plan), partial(TrialScores, file, scores, {})
    with quietly():
        Session("train", folder, request, inputs, planner, scorer=scorer)()
    on_leader(lambda: shutil.rmtree(folder.path))
    theirs = np.array(scores[str(steps)]["recall_at_1"])
    ours = np.array(compared_sums(student)["recall_at_1"])
    return DirectTraining(
        recall_at_1=float(mean_of_queries(theirs.sum(0))),
        is_beyond_noise=is_clearly_better(theirs, ours) or is_clearly_better(ours, theirs),
    )
