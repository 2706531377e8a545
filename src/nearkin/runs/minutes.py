"""`--minutes`: a rehearsal of a few steps, which settles the model and then its length."""

import dataclasses
import time
from typing import Any

from nearkin.data.images.loading import loading_with
from nearkin.distributed.group import join
from nearkin.distributed.messages import from_leader, on_leader
from nearkin.errors import require
from nearkin.kernels.hardware import if_out_of_memory
from nearkin.methods.supervised import Supervised
from nearkin.planning.choosing.chooser import CHOSEN_SETTINGS
from nearkin.planning.plan import Plan
from nearkin.planning.workload import Workload, is_solved
from nearkin.progress import log
from nearkin.runs.pacing import TIMED_STEPS, Pace, seconds_to_embed
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.session import MEMORY_ADVICE, Session, own_random_state
from nearkin.settings.request import Request
from nearkin.training.checkpoints import list_checkpoints
from nearkin.training.stepping import Stepper
from nearkin.training.stopwatch import Stopwatch
from nearkin.wording import duration

_OTHER_SECONDS = 4  # for planning again, saving and the report
_VERDICT_SECONDS = 15  # mostly for trying details
_FEWEST_STEPS = 10


def within_minutes(session: Session) -> Session:
    """The session with what the rehearsal chose. A resumed run keeps its own. Collective."""
    given = session.request.given
    if "minutes" not in given:
        return session
    require("trials" not in given, "Give --minutes or --trials, not both.")
    return fitted_to(time.monotonic() + 60 * given["minutes"], session)


def fitted_to(deadline: float, session: Session) -> Session:
    """The same, to end at this `time.monotonic()`."""
    given, options = session.request.given, session.request.options
    device = join(given.get("device", "auto"))
    on_leader(session.run.check_usable)
    if on_leader(lambda: has_begun(session.run)):
        return session
    request = Request(given, options)
    with (
        own_random_state(device),
        loading_with(given.get("workers"), given.get("cache_dir")),
        if_out_of_memory(MEMORY_ADVICE),
    ):
        plan = session.planner(request, session.inputs, device, None)
        chosen = {name: request.resolved.get(name) for name in CHOSEN_SETTINGS}
        if "epochs" in given or "steps" in given:
            log.warning("The run's length is given, so it may not end within --minutes.")
        elif not is_solved(plan):
            pace, fixed = _rehearse(plan)
            fixed += _OTHER_SECONDS + _VERDICT_SECONDS * (plan.split.validation is not None)
            seconds = deadline - time.monotonic() - fixed
            chosen["epochs"] = epochs_within(plan, *from_leader((pace, seconds)))
            session = dataclasses.replace(session, deadline=deadline)
    settings = {name: value for name, value in chosen.items() if value is not None}
    inputs = dataclasses.replace(session.inputs, is_model_open=False)
    return dataclasses.replace(session, request=Request(settings | given, options), inputs=inputs)


def epochs_within(plan: Plan[Any], pace: Pace, seconds: float) -> float:
    work = Workload.of(plan)
    for_steps = seconds - pace.image * (work.embedded_first + work.embedded_later)
    steps = for_steps / pace.seconds_for_steps(plan, 1)
    if steps < _FEWEST_STEPS:
        late = duration(pace.seconds_for_steps(plan, _FEWEST_STEPS - steps))
        log.warning(
            f"Even {_FEWEST_STEPS} steps will pass --minutes, by {late}. A smaller --size, or "
            "--holdout 0, would be quicker."
        )
    epochs = float(f"{max(steps, _FEWEST_STEPS) / plan.setup.length.steps_per_epoch:.3g}")
    log.info(f"Chose --epochs {epochs:g}: a step takes {pace.step:.2g} s here.")
    return epochs


def has_begun(run: RunFolder) -> bool:
    return run.exists() and bool(list_checkpoints(run.checkpoints))


def _rehearse(plan: Plan[Any]) -> tuple[Pace, float]:
    """Its pace, and the seconds that all its rounds take to prepare. This spoils the plan."""
    image = seconds_to_embed(plan.setup.embedder)
    method = plan.create_method()
    stepper = Stepper(method, recomputes=plan.runtime.gradient_checkpointing)
    preparing = 0.0
    if not isinstance(method, Supervised):  # which takes steps as quickly from a random start
        method.initialize()
        started = time.monotonic()
        method.before_round(0)
        preparing = (time.monotonic() - started) * len(method.round_ends)
    steps = stepper.steps(TIMED_STEPS, plan.runtime.workers, Stopwatch())
    next(steps)
    started = time.monotonic()
    count = sum(1 for _ in steps)
    return Pace((time.monotonic() - started) / count, image), preparing
