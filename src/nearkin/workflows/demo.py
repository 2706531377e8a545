"""The whole job on generated images."""

import tempfile
from pathlib import Path
from typing import Any

from nearkin.data.synthetic import write_beetles
from nearkin.files import PathLike, as_path
from nearkin.progress import log
from nearkin.training.run_folder import RunFolder
from nearkin.workflows.train import train

_BEETLES = 300
_PHOTOS = 12
_SIZE = 48


def demo(out: PathLike = "runs/demo") -> dict[str, Any]:
    """Train a small model from random weights on synthetic beetles; return `train`'s summary."""
    RunFolder(as_path("out", out)).check_usable()
    log.info(f"Drawing {_BEETLES} synthetic beetles, {_PHOTOS} pictures of each.")
    with tempfile.TemporaryDirectory() as folder:
        table = write_beetles(Path(folder) / "synthetic-beetles", range(_BEETLES), _PHOTOS, _SIZE)
        summary = train(
            table,
            out,
            backbone="test_resnet",
            weights="none",
            size=_SIZE,
            dim=64,
            augment="drawings",
            epochs=8,
            lr=5e-3,
            holdout=0.2,
        )
    return {**summary, "synthetic": True}
