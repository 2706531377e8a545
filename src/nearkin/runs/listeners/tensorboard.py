"""Writing a run's metrics for TensorBoard."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nearkin.training.events import Measured, RoundBegun, RunEvent, Started, StepTaken


class TensorBoard:
    """For one rank only. Close it when the run ends.

    `SummaryWriter` would write in a thread, which a full disk ends with a traceback.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None

    def __call__(self, event: RunEvent) -> None:
        match event:
            case Started():
                self._start(event.step + 1 if event.is_resumed else 0)
            case StepTaken(is_logged=True):
                self._write("training", event.metrics, event.step)
            case RoundBegun():
                self._write("round", event.metrics, event.step + 1)
            case Measured():
                self._write(event.kind, event.metrics, event.step)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def _start(self, first_new_step: int) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._folder.mkdir(exist_ok=True)
        path = self._folder / f"events.out.tfevents.{time.time():.6f}"
        self._writer = RecordWriter(path.open("xb"))
        self._record(first_new_step, file_version="brain.Event:2")
        # TensorBoard then hides the steps that a killed run took after its checkpoint.
        self._record(first_new_step, session_log={"status": "START"})

    def _write(self, kind: str, metrics: Mapping[str, Any], step: int) -> None:
        values = [
            {"tag": f"{kind}/{name}", "simple_value": float(value)}
            for name, value in metrics.items()
            if isinstance(value, int | float)
        ]
        self._record(step, summary={"value": values})

    def _record(self, step: int, **content: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._writer.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self._writer.flush()
