"""Training with a million classes, beside the plain head: python benchmarks/whole_job.py [STEPS]

Both sides are `nearkin.train` on ResNet-18 at 64 px, with batch 256, SGD and a sample rate of 0.1.
The table gives each of a million labels one of a few thousand image files.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import nearkin
from harness import isolated, peak_gb, print_hardware, print_row, timed
from head_step import BATCH, MARGIN, SCALE, plain_head
from nearkin.data.catalog import Record
from nearkin.data.readers import read_catalog
from nearkin.data.readers.tables import write_table
from nearkin.data.synthetic import write_beetles
from nearkin.methods import supervised
from nearkin.runs.results import Results
from nearkin.runs.run_folder import RunFolder

CLASSES, RATE = 1_000_000, 0.1


class PlainHead(torch.nn.Module):
    """Partial FC v2 written plainly, with what the loop expects of a head."""

    def __init__(self, setup: Any, settings: Any, num_classes: int) -> None:
        super().__init__()
        self.loss, self.optimizer = plain_head(num_classes, RATE)
        self.centers, self.rows = self.optimizer.param_groups[0]["params"][0], range(num_classes)
        self.top1 = self.top5 = torch.zeros(())
        self.near = None

    def forward(self, embeddings: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.loss(embeddings, labels.long())


def train(table: Path, steps: int, is_plain: bool) -> tuple[float, float, float]:
    """Seconds in all, seconds in steps, and peak GB."""
    if is_plain:
        patch.object(supervised, "create_head", PlainHead).start()
        plain_sgd = lambda _, __, rows: torch.optim.SGD(rows, 0.1, 0.9, weight_decay=5e-4)  # noqa: E731
        patch.object(supervised, "create_row_optimizer", plain_sgd).start()
    options = {"weights": "none", "size": 64, "batch_size": BATCH, "holdout": 0, "optimizer": "sgd"}
    options |= {"loss": "cosface", "scale": SCALE, "margin": MARGIN, "sample_rate": RATE}
    options |= {"head_optimizer": "same"}
    with tempfile.TemporaryDirectory() as run:
        seconds = timed(nearkin.train, table, run, steps=steps, **options)[1]
        spent = [
            line["seconds"] for line in Results(RunFolder(Path(run))).lines if "seconds" in line
        ]
    return seconds, sum(x["steps"] + x["waiting for images"] for x in spent), peak_gb()


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 30
    print_hardware()
    with tempfile.TemporaryDirectory() as folder:
        files = list(read_catalog(write_beetles(Path(folder), range(500), 4, 64)).paths)
        listing = Path(folder) / "million.csv"
        write_table(listing, (Record(files[n % len(files)], str(n)) for n in range(CLASSES)))
        print_row("Head", f"{count} steps, start to end", "In steps", "Images/s", "Peak GB")
        for name in ("plain", "nearkin"):
            whole, stepping, peak = isolated(train, listing, count, name == "plain")
            print_row(
                name,
                f"{whole:.0f} s",
                f"{stepping:.0f} s",
                round(count * BATCH / stepping),
                f"{peak:.1f}",
            )
