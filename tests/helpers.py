import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import torch

from forking import Forked
from nearkin.distributed.group import join
from nearkin.distributed.launch import run_on_processes
from nearkin.distributed.messages import all_objects
from nearkin.planning.requests import read_request
from nearkin.planning.train import plan_training, training_options
from nearkin.training.checkpoints import list_checkpoints

TINY = {
    "backbone": "test_resnet",
    "weights": "none",
    "size": 32,
    "dim": 16,
    "batch_size": 32,
    "augment": "drawings",
    "precision": "fp32",
    "device": "cpu",
}
COMPRESSION = {
    **{name: TINY[name] for name in ("batch_size", "augment", "precision", "device")},
    "sparsity": 0.5,
    "steps": 45,
    "holdout": 0.25,
    "log_every": 1,
}
FARMS = ("north", "O'Neil's\" OR 1=1 --")
LABEL_FREE = ("cluster", "deepcluster", "vicreg", "vicregl")

_PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


def flags(**settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def start(*arguments, **options):
    """Start the real program."""
    command = [sys.executable, "-m", "nearkin", *map(str, arguments)]
    return Forked(command, **_PIPES, **options)


def python(*arguments, check=True, **options):
    """Run Python to its end, with PyTorch and nearkin imported already."""
    with Forked([sys.executable, *arguments], **_PIPES, **options) as process:
        try:
            printed, errors = process.communicate(timeout=600)
        finally:
            process.kill()
    assert process.returncode == 0 or not check, errors[-4000:]
    return subprocess.CompletedProcess(process.args, process.returncode, printed, errors)


@contextmanager
def serving(gallery, *options):
    """Run `nearkin serve` on a free port, and yield its address."""
    with start("serve", gallery, *options, "--port=0") as server:
        try:
            found = (re.search("http://.*/", line) for line in server.stderr)
            yield next(filter(None, found))[0]
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()


def parsers_below(parser):
    yield parser
    for group in parser._subparsers._group_actions if parser._subparsers else ():
        for child in group.choices.values():
            yield from parsers_below(child)


def training_lines(run):
    path = run / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, lines) if "loss" in line]


def losses(run):
    return [line["loss"] for line in training_lines(run)]


def last_state(run):
    folder = list_checkpoints(run / "checkpoints")[0]
    return {file.name: file.read_bytes() for file in [*folder.iterdir(), run / "model.safetensors"]}


def wait_for(condition, process, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def on_ranks(processes, function, *args):
    """Each rank's result, from real gloo processes."""
    return run_on_processes(processes, _joined, function, args)


def _joined(function, args):
    join("cpu")
    return all_objects(function(*args))


def relative_error(actual, expected):
    actual, expected = (torch.as_tensor(x).detach().to_dense().double() for x in (actual, expected))
    return float((actual - expected).norm() / expected.norm().clamp_min(1e-30))


def plan_run(data, **settings):
    """The plan that `nearkin.train` would make."""
    return plan_training(*read_request(data, settings, training_options()), torch.device("cpu"))


def flat(values, prefix=""):
    """Nested lists and dictionaries as one dictionary, which `pytest.approx` can compare."""
    if not isinstance(values, dict | list):
        return {prefix: values}
    items = values.items() if isinstance(values, dict) else enumerate(values)
    return {k: v for name, each in items for k, v in flat(each, f"{prefix}/{name}").items()}


def with_gpu():
    """The environment of a process that may see the GPU, which conftest.py hides."""
    return os.environ | {"CUDA_VISIBLE_DEVICES": os.environ["NEARKIN_TEST_GPU"]}
