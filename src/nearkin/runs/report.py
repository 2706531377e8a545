"""Gathering what a run's page shows, from the files in its folder."""

from nearkin.data.skipped import SKIPPED_FILE
from nearkin.files import read_json
from nearkin.pages.run_report import write_run_page
from nearkin.runs.summary import summarise_run
from nearkin.training.run_folder import RunFolder


def write_report(run: RunFolder) -> None:
    """Write the page from whatever the run has saved so far."""
    write_run_page(
        run.report,
        summary=summarise_run(run),
        record=run.read_record(),
        lines=run.read_metrics(),
        examples=read_json(run.examples) if run.examples.exists() else {},
        config=run.config.read_text("utf-8") if run.config.exists() else "",
        has_skipped=(run.path / SKIPPED_FILE).exists(),
    )
