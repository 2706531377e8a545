"""Training once more, with the held-out images included."""

import dataclasses
import math

from nearkin.distributed.messages import failing_together, on_leader
from nearkin.embedding.model import load
from nearkin.files import copy_file
from nearkin.models.model_file import copy_model, read_description
from nearkin.planning.plan import OBJECT_PREFIX, Inputs
from nearkin.progress import log
from nearkin.runs.minutes import fitted_to, has_begun
from nearkin.runs.report import write_report
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.session import Session
from nearkin.runs.summary import summarise_run
from nearkin.settings.config import without_auto
from nearkin.settings.request import Request, Values

_OF_THE_FIRST_RUN = (
    "holdout",
    "holdout_by",
    "refit",
    "refit_length",
    "minutes",
    "trials",
    "keep",
    "validate_every",
    "false_accept_rate",
    "stop_after",
)


def refit_if_asked(session: Session, results: Results) -> None:
    """`results` are those of the session's own run, which this adds to. Collective."""
    if not on_leader(lambda: results.record.refit == "pending" and results.record.finished):
        return
    with session.run.locked():
        first = on_leader(lambda: summarise_run(results))
        if not first.kept_step:
            log.warning("Training did not help, so --refit does not train again.")
            on_leader(lambda: _conclude(results, "skipped"))
        elif _train_on_everything(session, results.settings, first.kept_step / first.total_steps):
            on_leader(lambda: _adopt_model(results))
            on_leader(lambda: _conclude(results, "done"))


def _train_on_everything(first: Session, saved: Values, share: float) -> bool:
    """Returns whether it got as far through its schedule as the kept model had."""
    options = first.request.options
    settings = without_auto(saved)
    settings |= {k: v for k, v in first.request.given.items() if not options[k].defines_result}
    settings = {name: value for name, value in settings.items() if name not in _OF_THE_FIRST_RUN}
    inputs = dataclasses.replace(first.inputs, is_model_open=False)
    if length := saved.get("refit_length"):
        log.info("Going on from that model, with the held-out images included.")
        settings, inputs = _going_on(first.run, settings, inputs, length)
        share = 1.0
    else:
        log.info("Training again, with the held-out images included.")
    run = RunFolder(first.run.refit)
    deadline = first.deadline if length else None
    if deadline is not None or on_leader(lambda: has_begun(run)):
        settings.pop("epochs", None)  # the time that is left sets them, or has set them
    session = dataclasses.replace(
        first,
        run=run,
        request=Request(settings | {"holdout": 0.0}, options),
        inputs=inputs,
        share=share,
        trials=None,
        is_refit=True,
    )
    results = session() if deadline is None else fitted_to(deadline, session)()
    summary = on_leader(lambda: summarise_run(results))
    return summary.step >= math.ceil(share * summary.total_steps)


def _going_on(
    run: RunFolder, settings: Values, inputs: Inputs, length: float
) -> tuple[Values, Inputs]:
    """The model is handed over as an object, so that the run's folder may move before a resume."""
    with failing_together():
        source = run.validated_model if run.validated_model.exists() else run.model
        model = load(source, device="cpu", backbone=inputs.objects.get("backbone"))
    scaled = ("epochs", "lr", "base_lr")
    changes = {name: length * settings[name] for name in scaled if name in settings}
    if "steps" in settings:
        changes["steps"] = math.ceil(length * settings["steps"])
    changes["weights"] = OBJECT_PREFIX + model.space_id
    objects = {**inputs.objects, "weights": model}
    return settings | changes, dataclasses.replace(inputs, objects=objects)


def _adopt_model(results: Results) -> None:
    """The new model keeps what the first run measured, as it has no classes left to measure on."""
    run = results.run
    if not run.validated_model.exists():
        copy_file(run.model, run.validated_model)
    first = read_description(run.validated_model)[1]
    copy_model(
        RunFolder(run.refit).model,
        run.model,
        calibration=first.calibration,
        decision=first.decision,
        validation=first.validation if "refit_length" in results.settings else None,
    )


def _conclude(results: Results, state: str) -> None:
    results.save_record(dataclasses.replace(results.record, refit=state))
    write_report(results)
