"""Short runs that choose what the user left open.

Each changes one thing in the best settings so far, so each is a paired comparison with those.
"""

import dataclasses
import json
import math
import time
from datetime import timedelta
from functools import partial

import numpy as np
import torch

from nearkin.distributed.group import join
from nearkin.distributed.messages import on_leader
from nearkin.errors import Diverged, InputError, require
from nearkin.files import read_json
from nearkin.metrics.picking import leads
from nearkin.planning.moves import MOVES, Move
from nearkin.progress import log, quietly
from nearkin.records import JsonObject
from nearkin.runs.listeners.trial import TrialScores
from nearkin.runs.session import Session
from nearkin.runs.trial_log import Trial, TrialLog
from nearkin.settings.request import Request, Values

_LENGTH = 0.5  # of the run itself
_MOST_STEPS = 2000
_NOT_FOR_TRIALS = ("trials", "epochs", "refit", "keep", "stop_after", "log_to")


def with_winning_settings(session: Session) -> Session:
    """Run or resume the trials that the request asks for. Collective."""
    count = session.request.given.get("trials")
    if count is None:
        return session
    run = session.run
    device = join(session.request.given.get("device", "auto"))
    on_leader(run.check_usable)
    if on_leader(run.exists):
        require(
            on_leader(run.trials_file.exists),
            f"{run.path} was started without --trials. Leave that out, or give a new --out.",
        )
    base, steps, fingerprint = _plan_trials(session, device)
    with run.locked(run.trials):
        options = session.request.options
        asked = {k: v for k, v in session.request.given.items() if options[k].defines_result}
        identity = {"settings": asked, "count": count, "fingerprint": fingerprint}
        trials = on_leader(lambda: TrialLog.open(run, json.loads(json.dumps(identity))))
        if not trials.is_finished:
            _search(session, base, steps, count, trials)
    request = Request(session.request.given | trials.winner.changes, session.request.options)
    return dataclasses.replace(session, request=request, trials=trials)


def _plan_trials(session: Session, device: torch.device) -> tuple[Values, int, JsonObject]:
    """The settings that all trials share, their length, and the data's fingerprint."""
    given = session.request.given
    base = {name: value for name, value in given.items() if name not in _NOT_FOR_TRIALS}
    if base.get("holdout") == 0:  # the run may train on everything, but its trials must validate
        del base["holdout"]
    length = {name: given[name] for name in ("epochs",) if name in given}
    with quietly(), torch.random.fork_rng(devices=[]):
        plan = session.planner(
            Request(base | length, session.request.options), session.inputs, device, None
        )
    require(
        plan.split.validation is not None,
        "--trials compares short runs, and this data has no labelled images to hold out for that. "
        "Give some as --validate.",
    )
    steps = min(_MOST_STEPS, math.ceil(_LENGTH * plan.setup.length.steps))
    base |= {"steps": steps, "validate_every": math.ceil(steps / 2)}
    return base, steps, plan.sets.snapshot.fingerprint


def _search(session: Session, base: Values, steps: int, count: int, trials: TrialLog) -> None:
    given = session.request.given
    moves = [move for move in MOVES if not any(name in given for name in move.fixed_by)]
    if len(moves) + 1 < count:
        log.info(f"The settings that were left open allow only {len(moves) + 1} trials.")
    log.info(f"Running up to {min(count, len(moves) + 1)} trials of at most {steps:,} steps each.")
    if not trials.done:
        trials.add(_run_trial(session, base, trials, "the defaults", {}))
    _announce_time(trials.done[0].seconds, moves[len(trials.done) - 1 : count - 1])
    tried = {trial.title for trial in trials.done}
    for move in moves:
        best = trials.winner
        if move.title in tried or len(trials.done) == count:
            continue
        proposed = move.propose(best.settings)
        left_open = {name: value for name, value in proposed.items() if name not in given}
        if left_open:
            trials.add(_run_trial(session, base, trials, move.title, best.changes | left_open))
    trials.finish()
    log.info(f"The trials chose {trials.winner.flags or 'the defaults'}.")


def _announce_time(seconds_each: float, moves: list[Move]) -> None:
    """The longest case is that in which every costly change wins."""
    costs = np.cumprod([move.cost for move in moves])
    longest = timedelta(seconds=round(seconds_each * costs.sum()))
    log.info(f"The other trials should take at most about {longest}.")


def _run_trial(
    session: Session, base: Values, trials: TrialLog, title: str, changes: Values
) -> Trial:
    folder = trials.next_folder
    scores_file = folder.path / "scores.json"
    scores = on_leader(lambda: read_json(scores_file) if scores_file.exists() else {})  # if resumed
    best = trials.winner if trials.done else None
    options = session.request.options
    trial = dataclasses.replace(
        session,
        run=folder,
        request=Request(base | changes, options),
        callbacks=(),
        scorer=partial(TrialScores, scores_file, scores, best.scores if best else {}),
    )
    started = time.monotonic()
    try:
        with quietly():
            settings = trial().settings
    except (InputError, Diverged) as error:
        if best is None:
            raise
        return Trial(title, changes, f"failed: {error}")
    seconds = on_leader(lambda: time.monotonic() - started)
    result = Trial(title, changes, "adopted", seconds, settings, scores)
    if str(base["steps"]) not in scores:
        return dataclasses.replace(result, outcome="dropped early")
    if best is None or leads(result.final("map"), best.final("map")):
        return result
    return dataclasses.replace(result, outcome="no clear gain")
