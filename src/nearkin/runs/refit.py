"""Training once more, with the held-out images included."""

import dataclasses
import math

from nearkin.distributed.messages import on_leader
from nearkin.files import copy_file
from nearkin.models.model_file import copy_model, read_description
from nearkin.progress import log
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
    log.info("Training again, with the held-out images included.")
    options = first.request.options
    settings = without_auto(saved)
    settings |= {k: v for k, v in first.request.given.items() if not options[k].defines_result}
    settings = {name: value for name, value in settings.items() if name not in _OF_THE_FIRST_RUN}
    request = Request(settings | {"holdout": 0.0}, options)
    run = RunFolder(first.run.refit)
    results = dataclasses.replace(first, run=run, request=request, share=share, trials=None)()
    summary = on_leader(lambda: summarise_run(results))
    return summary.step >= math.ceil(share * summary.total_steps)


def _adopt_model(results: Results) -> None:
    """The new model keeps the first's threshold and decision: it has no classes to fit them on."""
    run = results.run
    if not run.validated_model.exists():
        copy_file(run.model, run.validated_model)
    first, second = read_description(run.validated_model)[1], RunFolder(run.refit).model
    copy_model(second, run.model, calibration=first.calibration, decision=first.decision)


def _conclude(results: Results, state: str) -> None:
    results.save_record(dataclasses.replace(results.record, refit=state))
    write_report(results)
