"""All that a command which trains does: any trials or rehearsal, the run itself, and any refit."""

from dataclasses import replace

from nearkin.distributed.launch import run_on_processes
from nearkin.distributed.messages import on_leader
from nearkin.runs.enrolled_data import with_rolls
from nearkin.runs.minutes import within_minutes
from nearkin.runs.outcomes import Summary
from nearkin.runs.refit import refit_if_asked
from nearkin.runs.session import Session
from nearkin.runs.summary import summarise_run
from nearkin.runs.trials import with_winning_settings


def launch(session: Session) -> Summary:
    return run_on_processes(session.request.given.get("processes", 1), _on_each_rank, session)


def _on_each_rank(session: Session) -> Summary:
    session = replace(session, inputs=with_rolls(session.inputs, session.run))
    session = with_winning_settings(within_minutes(session))
    results = session()
    refit_if_asked(session, results)
    return on_leader(lambda: summarise_run(results))
