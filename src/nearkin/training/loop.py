"""The training loop. It takes steps, saves checkpoints, and announces both."""

import signal
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import torch

from nearkin.data.skipped import Skipped
from nearkin.distributed.collectives import all_max
from nearkin.distributed.failures import leave_without_waiting
from nearkin.distributed.messages import from_leader, on_leader
from nearkin.distributed.ranks import is_leader
from nearkin.distributed.signals import Overdue, StopRequest, requeue_if_asked
from nearkin.errors import Stopped
from nearkin.progress import progress
from nearkin.settings.groups import Runtime
from nearkin.training import events
from nearkin.training.method import Metrics
from nearkin.training.resuming import Checkpointer
from nearkin.training.solving import Solver
from nearkin.training.stepping import Stepper
from nearkin.training.stopwatch import Stopwatch

_MOST_LOST_SECONDS = 30  # of training, when a signal cuts a round's preparation short


class Trainer:
    """Listeners join through `events`, before `start`."""

    def __init__(
        self,
        stepper: Stepper | Solver,
        checkpointer: Checkpointer,
        runtime: Runtime,
        skipped: Sequence[Skipped],
    ) -> None:
        self.events = events.Events()
        self.clock = Stopwatch()
        self._stepper = stepper
        self._method = stepper.method
        self._checkpointer = checkpointer
        self._runtime = runtime
        self._skipped = skipped
        self._saved_step = 0
        self._last_step = min(stepper.total_steps, runtime.stop_after or stepper.total_steps)

    def start(self, resume: bool, stop: StopRequest) -> None:
        if resume:
            self._checkpointer.restore_newest()
            self._saved_step = self._stepper.step
        else:
            with self.clock("starting"), self._cut_short_by(stop):
                self._method.initialize()
        self.events.announce(events.Started(self._stepper.step, resume))

    def train(self, stop: StopRequest) -> None:
        """Train to the last step, or to an earlier stop. A signal saves and raises `Stopped`."""
        self._saved_at = time.monotonic()
        stepper = self._stepper
        round_ends = self._method.round_ends
        with progress("Training", stepper.total_steps, stepper.step) as advance:
            while stepper.step < self._last_step:
                number = bisect_right(round_ends, stepper.step)
                if stepper.step in (0, *round_ends):
                    self._begin_round(number, stop)
                # A round may change what a batch holds, so loading stops at its end.
                end = min(self._last_step, round_ends[number])
                with closing(stepper.steps(end, self._runtime.workers, self.clock)) as steps:
                    for metrics in steps:
                        self._announce_step(metrics)
                        advance(note=f"Loss {metrics['loss']:.3f}")
                        self._after_step(stop)
                        if stepper.step == self._last_step:  # which a listener may have moved
                            break
        self.events.announce(events.Ended(stepper.step))

    def _begin_round(self, number: int, stop: StopRequest) -> None:
        step = self._stepper.step
        has_much_to_lose = time.monotonic() - self._saved_at >= _MOST_LOST_SECONDS
        if step > self._saved_step and from_leader(has_much_to_lose):
            self._save(step)
        with self.clock("preparing rounds"), self._cut_short_by(stop):
            metrics = self._method.before_round(number)
        self.events.announce(events.RoundBegun(step, metrics))

    @contextmanager
    def _cut_short_by(self, stop: StopRequest) -> Iterator[None]:
        """Clustering can outlast a scheduler's notice. Half done, it is not worth saving."""
        try:
            with stop.cutting_short():
                yield
        except Overdue:
            leave_without_waiting()
            if is_leader():
                requeue_if_asked(stop.number)
            raise self._stopped(stop.number) from None

    def _stopped(self, signal_number: int) -> Stopped:
        return Stopped(
            f"Stopped by {signal.Signals(signal_number).name}, and saved at step "
            f"{self._saved_step:,}. Run the same command to resume.",
            signal_number,
        )

    def _announce_step(self, metrics: Metrics) -> None:
        step = self._stepper.step
        is_logged = step in (1, self._last_step) or step % self._runtime.log_every == 0
        self.events.announce(events.StepTaken(step, metrics, is_logged))

    def _after_step(self, stop: StopRequest) -> None:
        step = self._stepper.step
        is_time = time.monotonic() - self._saved_at >= 60 * self._runtime.checkpoint_minutes
        has_skipped = any(skipped.has_news for skipped in self._skipped)
        # Clocks, signals and callbacks differ between ranks, so they decide together.
        local = torch.tensor([stop.number, is_time, has_skipped, self.events.wants_stop])
        signal_number, is_time, has_skipped, wants_stop = all_max(local).tolist()
        if has_skipped:
            self.events.announce(events.ImagesSkipped(step))
        if wants_stop:
            self._last_step = step
            self.events.announce(events.StoppingEarly(step))
        every = self._runtime.checkpoint_every
        if signal_number or is_time or step == self._last_step or (every and step % every == 0):
            self._save(step)
        if signal_number and step < self._last_step:
            on_leader(lambda: requeue_if_asked(signal_number))
            raise self._stopped(signal_number)

    def _save(self, step: int) -> None:
        with self.clock("checkpoints"):
            self.events.announce(events.SavingCheckpoint(step))
            folder = self._checkpointer.save()
        self.events.announce(events.CheckpointSaved(step, folder))
        self.events.announce(events.Measured(step, "seconds", self.clock.take()))
        self._saved_step = step
        self._saved_at = time.monotonic()
