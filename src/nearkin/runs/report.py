"""Gathering what a run's page shows, from the files in its folder."""

from collections.abc import Sequence

from nearkin.data.skipped import SKIPPED_FILE
from nearkin.files import read_json
from nearkin.pages.run_report import write_run_page
from nearkin.runs.run_folder import RunFolder
from nearkin.runs.summary import summarise_run
from nearkin.runs.tradeoffs import read_points, with_points_of


def write_report(run: RunFolder, others: Sequence[RunFolder] = ()) -> None:
    """Write the page from whatever the run has saved so far, with the models of `others`."""
    write_run_page(
        run.report,
        summary=summarise_run(run),
        record=run.read_record(),
        lines=run.read_metrics(),
        examples=read_json(run.examples) if run.examples.exists() else {},
        config=run.config.read_text("utf-8") if run.config.exists() else "",
        has_skipped=(run.path / SKIPPED_FILE).exists(),
        points=with_points_of(read_points(run), others),
    )
