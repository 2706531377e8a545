"""Write a run's page again."""

from pathlib import Path

from nearkin.files import PathLike
from nearkin.pages.run_report import write_report
from nearkin.training.run_folder import RunFolder


def report(run: PathLike) -> Path:
    """Write `report.html` from the run's files as they are now, and return its path."""
    folder = RunFolder(Path(run))
    write_report(folder)
    return folder.report
