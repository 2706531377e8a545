"""Saving where a run stands, and going on from there."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nearkin.data.samplers.base import SAMPLING_VERSION
from nearkin.distributed.messages import failing_together, on_leader
from nearkin.errors import InputError, require
from nearkin.models.checkpoint_model import Damaged
from nearkin.progress import log
from nearkin.records import JsonObject
from nearkin.training.checkpoints import Checkpoint, list_checkpoints, save_checkpoint, set_aside
from nearkin.training.method import Method
from nearkin.training.solving import Solver
from nearkin.training.stepping import Stepper


@dataclass(frozen=True)
class Checkpointer:
    """`fingerprint` describes the data, and `keep` is how many checkpoints stay in `root`."""

    stepper: Stepper | Solver
    root: Path
    fingerprint: JsonObject
    keep: int

    def save(self) -> Path:
        stepper = self.stepper
        metadata = {
            "position": stepper.step * stepper.method.setup.batches.accumulate,
            "sampling_version": SAMPLING_VERSION,
            "fingerprint": self.fingerprint,
            "scaler": stepper.scaler.state_dict() if stepper.scaler else {},
            "model": _describe_model(stepper.method),
        }
        shared = stepper.state.shared()
        frozen = {name: shared.pop(name) for name in stepper.method.frozen_names}
        return save_checkpoint(
            self.root,
            stepper.step,
            shared,
            stepper.state.shards(),
            metadata,
            class_names=stepper.method.class_names,
            frozen=frozen,
            keep=self.keep,
        )

    def restore_newest(self) -> None:
        """Continue from the newest checkpoint that is whole on every rank."""
        damaged = []
        for folder in on_leader(lambda: list_checkpoints(self.root)):
            try:
                with failing_together():
                    self._restore(Checkpoint.open(folder))
            except Damaged as error:
                log.warning(f"The checkpoint {folder} is damaged: {error}. Trying the one before.")
                damaged.append(folder)
                continue
            on_leader(lambda: set_aside(damaged))
            log.info(f"Resuming after step {self.stepper.step:,}.")
            return
        raise InputError(
            f"Every checkpoint in {self.root} is damaged. Restore one from a backup, or delete "
            "that folder to start the run again."
        )

    def _restore(self, checkpoint: Checkpoint) -> None:
        manifest = checkpoint.manifest
        require(
            manifest["sampling_version"] <= SAMPLING_VERSION,
            f"{checkpoint.folder} was written by a later nearkin. Upgrade nearkin.",
        )
        require(
            manifest["fingerprint"] == self.fingerprint,
            f"{checkpoint.folder} comes from a run on other data. Move it out of this run.",
        )
        self.stepper.state.restore(checkpoint, self.stepper.method.before_restore)
        if self.stepper.scaler:
            self.stepper.scaler.load_state_dict(manifest["scaler"])
        self.stepper.step = manifest["step"]


def _describe_model(method: Method[Any]) -> JsonObject:
    """What it takes to open a checkpoint as a model: its spec, and where its weights are."""
    name = next(name for name, module in method.named_modules() if module is method.embedder)
    embedder = method.embedder
    return {"spec": asdict(embedder.spec), "prefix": f"{name}.", "lora_rank": embedder.lora_rank}
