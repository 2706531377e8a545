"""The files of a run, and the lock that gives it one trainer."""

import json
import logging
import platform
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from nearkin.distributed.collectives import on_leader
from nearkin.distributed.ranks import rank, world_size
from nearkin.errors import NearkinError, require
from nearkin.files import (
    check_format_version,
    make_folder,
    read_json,
    remove_partial_files,
    write_json,
    write_text,
)
from nearkin.models.model_file import MODEL_FILE
from nearkin.models.onnx_format import COMPRESSION_FILE, ONNX_FILE
from nearkin.outputs import LOCK_FILE, FolderKind, locked
from nearkin.progress import log
from nearkin.version import __version__

FORMAT, FORMAT_VERSION = "nearkin-run", 3

_FOLDER = FolderKind("a nearkin run", FORMAT, "run.json")


@dataclass(frozen=True)
class RunFolder:
    """Only rank 0 writes these files; checkpoints and logs are the exceptions."""

    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.toml"

    @property
    def model(self) -> Path:
        return self.path / MODEL_FILE

    @property
    def last_model(self) -> Path:
        return self.path / "last.safetensors"

    @property
    def best_model(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def validated_model(self) -> Path:
        """With `--refit`: the first run's model, which the verdict is about."""
        return self.path / "validated.safetensors"

    @property
    def refit(self) -> "RunFolder":
        return RunFolder(self.path / "refit")

    @property
    def trials(self) -> Path:
        return self.path / "trials"

    @property
    def trials_file(self) -> Path:
        return self.trials / "trials.json"

    @property
    def verdict(self) -> Path:
        return self.path / "verdict.json"

    @property
    def warnings(self) -> Path:
        return self.path / "warnings.jsonl"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def examples(self) -> Path:
        return self.path / "examples.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def onnx(self) -> Path:
        return self.path / ONNX_FILE

    @property
    def compression(self) -> Path:
        return self.path / COMPRESSION_FILE

    @property
    def distillation(self) -> Path:
        return self.path / "distillation.json"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def _record(self) -> Path:
        return self.path / _FOLDER.marker

    def exists(self) -> bool:
        return _FOLDER.is_at(self.path)

    def check_usable(self) -> None:
        """Refuse a folder that holds anything but a run, or the trials that come before one."""
        if not (self.trials / LOCK_FILE).exists() and not self.trials_file.exists():
            _FOLDER.check_usable(self.path)

    def read_record(self) -> dict[str, Any]:
        """What the run trains on, and whether it is finished."""
        require(self.exists(), f"{self.path} is not a run. Give the --out of `nearkin train`.")
        record = read_json(self._record)
        check_format_version(self.path, record.get("format_version"), FORMAT_VERSION)
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        write_json(self._record, {"format": FORMAT, "format_version": FORMAT_VERSION, **record})

    def read_metrics(self) -> list[dict[str, Any]]:
        return _read_lines(self.metrics)

    def append_metrics(self, line: dict[str, Any]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def read_warnings(self) -> list[str]:
        """Each once, though a resumed run repeats them."""
        return list(dict.fromkeys(line["warning"] for line in _read_lines(self.warnings)))

    def append_warning(self, text: str) -> None:
        with self.warnings.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"warning": text}) + "\n")

    def rewind_metrics(self, step: int) -> None:
        """Drop the lines of later steps, which will be taken again."""
        keys = ("step", "before_step", "after_step")
        kept = [x for x in self.read_metrics() if all(x.get(key, 0) <= step for key in keys)]
        write_text(self.metrics, "".join(json.dumps(line) + "\n" for line in kept))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and hold it."""
        refusal = f"Another trainer is using {self.path}. Stop it, or give a new --out."
        with ExitStack() as held:
            on_leader(lambda: held.enter_context(locked(self.path, refusal)))
            on_leader(lambda: remove_partial_files(self.path))
            yield

    @contextmanager
    def logging(self, device: torch.device) -> Iterator[None]:
        """Copy this rank's messages, and any error that ends it, to its own log."""
        make_folder(self.path / "logs")
        handler = logging.FileHandler(self.path / "logs" / f"rank-{rank()}.log", encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        handler.emit(logging.makeLogRecord({"msg": json.dumps(describe_launch(device))}))
        log.addHandler(handler)
        try:
            yield
        except Exception as error:
            log.exception("Stopped:" if isinstance(error, NearkinError) else "Failed:")
            raise
        finally:
            log.removeHandler(handler)
            handler.close()


def _read_lines(path: Path) -> list[dict[str, Any]]:
    """The whole lines of a JSON Lines file. A crash can leave one cut."""
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    lines = []
    for line in text.split("\n")[:-1]:
        with suppress(ValueError, TypeError):
            lines.append(dict(json.loads(line)))
    return lines


def describe_launch(device: torch.device) -> dict[str, Any]:
    """The command line and the environment. Variables are left out: they can hold secrets."""
    name = (
        "Apple GPU" if device.type == "mps" else f"CPU ({torch.backends.cpu.get_cpu_capability()})"
    )
    return {
        "command": shlex.join(sys.argv),
        "nearkin": __version__,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("torch", "timm", "numpy", "pillow")},
        "platform": platform.platform(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else name,
        "processes": world_size(),
        "threads": torch.get_num_threads(),
    }
