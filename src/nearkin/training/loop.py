"""The training loop. It knows no method by name."""

import math
import signal
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import torch

from nearkin.data.images.loading import default_workers, prefetched
from nearkin.data.samplers.base import SAMPLING_VERSION
from nearkin.data.skipped import Skipped, agree_and_write
from nearkin.distributed.collectives import all_max, failing_together, on_leader
from nearkin.distributed.ranks import is_leader
from nearkin.distributed.signals import StopRequest, requeue_if_asked
from nearkin.errors import Diverged, InputError, Stopped, require
from nearkin.files import sync
from nearkin.progress import log, progress
from nearkin.training.checkpoints import (
    Checkpoint,
    Damaged,
    list_checkpoints,
    save_checkpoint,
    set_aside,
)
from nearkin.training.keeper import ModelKeeper
from nearkin.training.method import Batch
from nearkin.training.run_folder import RunFolder
from nearkin.training.stepping import Stepper
from nearkin.training.stopwatch import Stopwatch

_MOST_VALIDATIONS = 10


class Trainer:
    """Takes steps, and between them logs, validates, saves and listens for signals.

    `fingerprint` describes the data in each checkpoint's manifest.
    """

    def __init__(
        self,
        stepper: Stepper,
        keeper: ModelKeeper,
        run: RunFolder,
        fingerprint: dict[str, Any],
        skipped: Sequence[Skipped],
    ) -> None:
        self._stepper, self._keeper, self._run = stepper, keeper, run
        self._method, self._settings = stepper.method, stepper.settings
        self._fingerprint, self._skipped, self._clock = fingerprint, skipped, Stopwatch()
        self._validate_every = self._settings.validate_every or math.ceil(
            max(stepper.steps_per_epoch, stepper.total_steps / _MOST_VALIDATIONS)
        )

    def begin(self) -> None:
        """Prepare a new run's first step, and measure the starting model."""
        with self._clock("starting"):
            self._method.initialize()
        self._review()

    def resume(self) -> None:
        """Continue from the newest checkpoint that is whole on every rank."""
        damaged = []
        for folder in on_leader(lambda: list_checkpoints(self._run.checkpoints)):
            try:
                with failing_together():
                    self._restore(Checkpoint.open(folder))
            except Damaged as error:
                log.warning(f"The checkpoint {folder} is damaged: {error}. Trying the one before.")
                damaged.append(folder)
                continue
            on_leader(lambda: set_aside(damaged))
            on_leader(lambda: self._run.rewind_metrics(self._stepper.step))
            log.info(f"Resuming after step {self._stepper.step:,}.")
            return
        raise InputError(
            f"Every checkpoint in {self._run.checkpoints} is damaged. Restore one from a backup, "
            "or delete that folder to start the run again."
        )

    def train(self, stop: StopRequest) -> None:
        """Train to the last step, or to `stop_after`. A signal saves and raises `Stopped`."""
        try:
            self._train(stop)
        except Diverged as error:
            raise Diverged(
                f"{error} {self._run.model} holds the last good model. Start a new run with a "
                "lower --lr, or with --clip-norm 5 or --precision fp32."
            ) from error

    def _train(self, stop: StopRequest) -> None:
        stepper, settings = self._stepper, self._settings
        last = min(stepper.total_steps, settings.stop_after or stepper.total_steps)
        workers = default_workers() if settings.workers is None else settings.workers
        self._saved_at = time.monotonic()
        with progress("Training", stepper.total_steps, stepper.step) as advance:
            while stepper.step < last:
                number = bisect_right(stepper.round_ends, stepper.step)
                if stepper.step in (0, *stepper.round_ends):
                    self._begin_round(number)
                # A round may change what a batch holds, so loading stops at its end.
                end = min(last, stepper.round_ends[number])
                with closing(prefetched(self._load, self._positions(end), workers)) as batches:
                    while stepper.step < end:
                        advance(note=f"Loss {self._take_step(batches, last):.3f}")
                        self._after_step(stop, last)

    def _take_step(self, batches: Iterator[Batch], last: int) -> float:
        stepper, started = self._stepper, time.monotonic()
        with self._clock("waiting for images"):
            taken = list(islice(batches, self._settings.accumulate))
        with self._clock("steps"):
            figures = stepper.take(taken)
        is_due = stepper.step in (1, last) or stepper.step % self._settings.log_every == 0
        if is_due and is_leader():
            self._log(figures, time.monotonic() - started)
        return figures["loss"]

    def _review(self) -> None:
        with self._clock("validating"):
            self._keeper.review(self._stepper.step)

    def _begin_round(self, number: int) -> None:
        with self._clock("preparing rounds"):
            figures = self._method.before_round(number)
        if figures:
            line = {"before_step": self._stepper.step + 1, "round": figures}
            on_leader(lambda: self._run.append_metrics(line))

    def _after_step(self, stop: StopRequest, last: int) -> None:
        settings, step = self._settings, self._stepper.step
        reviewed = step % self._validate_every == 0 or step == self._stepper.total_steps
        if self._method.is_staged:
            reviewed = step in self._stepper.round_ends
        if reviewed:
            self._review()
        # Clocks and signals differ between ranks, so they decide together.
        is_time = time.monotonic() - self._saved_at >= 60 * settings.checkpoint_minutes
        has_news = any(skipped.has_news for skipped in self._skipped)
        number, is_time, has_news = all_max(torch.tensor([stop.number, is_time, has_news])).tolist()
        if has_news:
            agree_and_write(self._run.path, self._skipped)
        is_due = settings.checkpoint_every and step % settings.checkpoint_every == 0
        if number or is_time or is_due or step == last:
            with self._clock("checkpoints"):
                self._save()
            if not (reviewed or self._keeper.validates):  # second, as a signal leaves little time
                self._review()
            line = {"after_step": step, "seconds": self._clock.take()}
            on_leader(lambda: self._run.append_metrics(line))
            self._saved_at = time.monotonic()
        if number and step < last:
            self._stop(number)

    def _positions(self, last_step: int) -> Iterator[tuple[int, list[int]]]:
        accumulate = self._settings.accumulate
        for position in range(self._stepper.step * accumulate, last_step * accumulate):
            yield position, self._method.images_for(position)

    def _load(self, planned: tuple[int, list[int]]) -> Batch:
        return self._method.load(*planned)

    def _log(self, figures: dict[str, float], seconds: float) -> None:
        step = self._stepper.step
        images = self._method.sampler.batch_size * self._settings.accumulate
        epoch = round(step / self._stepper.steps_per_epoch, 4)
        speed = round(images / seconds, 1)
        self._run.append_metrics(
            {"step": step, "epoch": epoch, **figures, "images_per_second": speed}
        )

    def _save(self) -> None:
        stepper = self._stepper
        self._keeper.check_finite(stepper.step)
        on_leader(lambda: sync(self._run.metrics))
        facts = {
            "position": stepper.step * self._settings.accumulate,
            "sampling_version": SAMPLING_VERSION,
            "fingerprint": self._fingerprint,
            "scaler": stepper.scaler.state_dict(),
        }
        save_checkpoint(
            self._run.checkpoints,
            stepper.step,
            stepper.state.shared(),
            stepper.state.shards(),
            facts,
            class_names=self._method.class_names,
            keep=self._settings.keep_checkpoints,
        )

    def _restore(self, checkpoint: Checkpoint) -> None:
        manifest = checkpoint.manifest
        require(
            manifest["sampling_version"] <= SAMPLING_VERSION,
            f"{checkpoint.folder} was written by a later nearkin. Upgrade nearkin.",
        )
        require(
            manifest["fingerprint"] == self._fingerprint,
            f"{checkpoint.folder} comes from a run on other data. Move it out of this run.",
        )
        self._stepper.state.restore(checkpoint, self._method.before_restore)
        self._stepper.scaler.load_state_dict(manifest["scaler"])
        self._stepper.step = manifest["step"]

    def _stop(self, number: int) -> None:
        on_leader(lambda: requeue_if_asked(number))
        raise Stopped(
            f"Stopped by {signal.Signals(number).name}, and saved at step {self._stepper.step:,}. "
            "Run the same command to resume.",
            number,
        )
