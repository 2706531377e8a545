"""Write a run's page again."""

from pathlib import Path

from nearkin.files import PathLike, as_path
from nearkin.runs.report import write_report
from nearkin.training.run_folder import RunFolder


def report(run: PathLike) -> Path:
    """Write `report.html` from the run's files as they are now, and return its path."""
    folder = RunFolder(as_path("run", run))
    write_report(folder)
    return folder.report
