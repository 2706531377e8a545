"""Write a run's page again."""

from collections.abc import Sequence
from pathlib import Path

from nearkin.errors import require
from nearkin.files import PathLike, as_path
from nearkin.models.kinds import DETECTOR_COMMAND
from nearkin.runs.detector.reporting import write_detector_report
from nearkin.runs.report import write_report
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder


def report(run: PathLike, *, compare: PathLike | Sequence[PathLike] = ()) -> Path:
    """Write `report.html` from the run's files as they are now, and return its path.

    Args:
        run: the run folder.
        compare: other runs of `distill` or `compress`, whose models join this run's in the plots
            of accuracy against size and latency. The same images must have validated them.
    """
    results = Results(RunFolder(as_path("run", run)))
    paths = compare if isinstance(compare, list | tuple) else [compare]
    others = [Results(RunFolder(as_path("compare", path))) for path in paths]
    for other in others:
        other.run.require_run()
    if results.record.command == DETECTOR_COMMAND:
        require(not others, "--compare is for embedding models, and this run is a detector's.")
        write_detector_report(results)
    else:
        write_report(results, others)
    return results.run.report
