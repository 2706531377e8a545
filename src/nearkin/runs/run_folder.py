"""The files of a run, and the lock that gives it one trainer."""

import json
import logging
import platform
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path

import torch

from nearkin.addresses import without_passwords
from nearkin.distributed.messages import on_leader
from nearkin.distributed.ranks import rank, world_size
from nearkin.errors import NearkinError, require
from nearkin.files import make_folder, remove_partial_files
from nearkin.models.model_file import MODEL_FILE
from nearkin.models.onnx_format import COMPRESSION_FILE, ONNX_FILE
from nearkin.outputs import LOCK_FILE, FolderKind, locked
from nearkin.progress import log
from nearkin.records import JsonObject
from nearkin.version import __version__

FORMAT, FORMAT_VERSION = "nearkin-run", 4

_FOLDER = FolderKind("a nearkin run", FORMAT, "run.json")


class RunFolder:
    """Only rank 0 writes these files; checkpoints and logs are the exceptions."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / _FOLDER.marker
        self.config = path / "config.toml"
        self.model = path / MODEL_FILE
        self.last_model = path / "last.safetensors"
        self.best_model = path / "best.safetensors"
        self.validated_model = path / "validated.safetensors"  # the first run's, after --refit
        self.refit = path / "refit"
        self.direct = path / "direct"  # a student's rival, while it trains
        self.trials = path / "trials"
        self.trials_file = self.trials / "trials.json"
        self.enrolled = path / "enrolled.json"  # what its galleries held when it began
        self.verdict = path / "verdict.json"
        self.warnings = path / "warnings.jsonl"
        self.metrics = path / "metrics.jsonl"
        self.examples = path / "examples.json"
        self.report = path / "report.html"
        self.checkpoints = path / "checkpoints"
        self.onnx = path / ONNX_FILE
        self.compression = path / COMPRESSION_FILE
        self.distillation = path / "distillation.json"
        self.detection = path / "detection.json"
        self.tensorboard = path / "tensorboard"

    def exists(self) -> bool:
        return _FOLDER.is_at(self.path)

    def require_run(self) -> None:
        require(self.exists(), f"{self.path} is not a run. Give the --out of `nearkin train`.")

    def check_usable(self) -> None:
        """Refuse a folder that holds anything but a run, or the trials that come before one."""
        if not (self.trials / LOCK_FILE).exists() and not self.trials_file.exists():
            _FOLDER.check_usable(self.path)

    @contextmanager
    def locked(self, part: Path | None = None) -> Iterator[None]:
        """Create the folder, or a part of it, and hold it. Collective."""
        folder = part or self.path
        refusal = f"Another trainer is using {self.path}. Stop it, or give a new --out."
        with ExitStack() as held:
            on_leader(lambda: held.enter_context(locked(folder, refusal)))
            on_leader(lambda: remove_partial_files(folder))
            yield

    @contextmanager
    def logging(self, device: torch.device) -> Iterator[None]:
        """Copy this rank's messages, and any error that ends it, to its own log."""
        make_folder(self.path / "logs")
        handler = _LogFile(self.path / "logs" / f"rank-{rank()}.log", encoding="utf-8")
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
            with suppress(OSError):
                handler.close()


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk the run's own files report it, once and without a traceback."""
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)


def describe_launch(device: torch.device) -> JsonObject:
    """The command line and the environment. Variables are left out: they can hold secrets."""
    name = (
        "Apple GPU" if device.type == "mps" else f"CPU ({torch.backends.cpu.get_cpu_capability()})"
    )
    return {
        "command": shlex.join(map(without_passwords, sys.argv)),
        "nearkin": __version__,
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("torch", "timm", "numpy", "pillow")},
        "platform": platform.platform(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else name,
        "processes": world_size(),
        "threads": torch.get_num_threads(),
    }
