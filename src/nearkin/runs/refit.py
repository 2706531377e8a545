"""Training once more, with the held-out images included."""

import dataclasses
import math
from typing import Any

from nearkin.distributed.collectives import on_leader
from nearkin.files import copy_file
from nearkin.models.model_file import copy_model, read_description
from nearkin.progress import log
from nearkin.runs.report import write_report
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.session import Session
from nearkin.runs.summary import summarise_run
from nearkin.settings.config import read_config, without_auto
from nearkin.settings.request import Request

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


def train_and_refit(session: Session) -> dict[str, Any]:
    """The run, and then the second one if it was asked for. Collective."""
    summary = session()
    run = session.run
    record = on_leader(run.read_record)
    if record.get("refit") != "pending" or not record["finished"]:
        return summary
    with run.locked():
        if summary["kept_step"] == 0:
            log.warning("Training did not help, so --refit does not train again.")
            return on_leader(lambda: _conclude(run, "skipped"))
        share = summary["kept_step"] / summary["total_steps"]
        if not _train_on_everything(session, share):
            return summary
        on_leader(lambda: _adopt_model(run))
        return on_leader(lambda: _conclude(run, "done"))


def _train_on_everything(first: Session, share: float) -> bool:
    """Returns whether it got as far through its schedule as the kept model had."""
    log.info("Training again, with the held-out images included.")
    options = first.request.options
    settings = without_auto(read_config(first.run.config, options))
    settings |= {k: v for k, v in first.request.given.items() if not options[k].defines_result}
    settings = {name: value for name, value in settings.items() if name not in _OF_THE_FIRST_RUN}
    request = Request(settings | {"holdout": 0.0}, options)
    second = dataclasses.replace(first, run=first.run.refit, request=request, share=share)
    summary = second()
    return bool(summary["step"] >= math.ceil(share * summary["total_steps"]))


def _adopt_model(run: RunFolder) -> None:
    """The new model keeps the first run's threshold, as it has no classes left to set one on."""
    if not run.validated_model.exists():
        copy_file(run.model, run.validated_model)
    calibration = read_description(run.validated_model)[1].calibration
    copy_model(run.refit.model, run.model, calibration=calibration)


def _conclude(run: RunFolder, state: str) -> dict[str, Any]:
    run.write_record(run.read_record() | {"refit": state})
    write_report(run)
    return summarise_run(run)
