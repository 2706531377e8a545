"""Writing a run's metrics for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nearkin.training.events import Measured, RoundBegun, RunEvent, Started, StepTaken


class TensorBoard:
    """For one rank only. Close it when the run ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None

    def __call__(self, event: RunEvent) -> None:
        match event:
            case Started():
                from torch.utils.tensorboard import SummaryWriter

                # TensorBoard then hides the steps that a killed run took after its checkpoint.
                first_new_step = event.step + 1 if event.is_resumed else 0
                self._writer = SummaryWriter(self._folder, purge_step=first_new_step, flush_secs=10)
            case StepTaken(is_logged=True):
                self._write("training", event.metrics, event.step)
            case RoundBegun():
                self._write("round", event.metrics, event.step + 1)
            case Measured():
                self._write(event.kind, event.metrics, event.step)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _write(self, kind: str, metrics: Mapping[str, Any], step: int) -> None:
        for name, value in metrics.items():
            if isinstance(value, int | float):
                self._writer.add_scalar(f"{kind}/{name}", value, step)
