"""Closed pipes, full disks, and systems that this machine can only imitate."""

import errno
import fcntl
import os
import resource
import stat
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import MagicMock, patch

import pytest
import torch

import nearkin
from helpers import TINY, flags
from nearkin import InputError, files, locks
from nearkin.cli import main
from nearkin.exporting.inspection import float_operators
from nearkin.forks import SharedFile
from nearkin.runs.listeners.tensorboard import TensorBoard
from nearkin.training.events import Started, StepTaken


def run_into(output, *arguments, **options):
    """A fresh interpreter, since Python writes what is left as it exits."""
    command = [sys.executable, "-B", "-m", "nearkin", *map(str, arguments)]
    variables = os.environ | {"PYTHONUNBUFFERED": ""}
    ran = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, env=variables, **options)
    return ran.returncode, ran.stderr.decode()


def limit_files_to(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


@contextmanager
def files_of_at_most(size):
    before, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    limit_files_to(size)
    try:
        with patch("sys.dont_write_bytecode", True):  # Python would keep files that were cut short
            yield
    finally:
        limit_files_to(before)


@pytest.mark.parametrize("flag", ["--json", "--help"])
def test_a_closed_pipe_ends_the_command_quietly(flag, beetles):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        assert run_into(pipe, "inspect", beetles, flag) == (141, "")


def test_output_to_a_full_disk_is_one_message(beetles, tmp_path):
    with (tmp_path / "out").open("wb") as file:
        status, errors = run_into(file, "inspect", beetles, preexec_fn=lambda: limit_files_to(8))
    assert status == 1
    assert errors.startswith("Error: Cannot write standard output: File too large.")
    assert errors.count("\n") == 1


def test_a_command_needs_no_standard_output(beetles, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["inspect", str(beetles)]) == 0


def test_a_run_on_a_full_disk_names_the_file(beetles, tmp_path, capsys):
    with files_of_at_most(64):
        status = main(["train", str(beetles), f"--out={tmp_path}", *flags(**TINY, steps=1)])
    errors = capsys.readouterr().err
    assert status == 1
    assert "Traceback" not in errors
    assert f"Error: Cannot write {tmp_path}" in errors


def test_libraries_that_write_on_their_own_report_a_full_disk(tmp_path, monkeypatch):
    model = (Path(__file__).parent / "fixtures/version-1/int8.onnx").read_bytes()
    monkeypatch.setattr(threading, "excepthook", crashed := MagicMock())
    board = TensorBoard(tmp_path)
    board(MagicMock(Started, step=0, is_resumed=False))
    with files_of_at_most(64):
        with pytest.raises(nearkin.NearkinError, match="TMPDIR"):
            float_operators(model)
        with pytest.raises(OSError, match="too large"), closing(board):
            board(MagicMock(StepTaken, step=1, is_logged=True, metrics={"loss": 1.0}))
    crashed.assert_not_called()


def test_a_rate_may_be_as_small_as_a_float(messages):
    vectors, labels = torch.eye(4), [0, 0, 1, 1]
    found = nearkin.verification_metrics(vectors, labels, false_accept_rates=[1e-17, 1e-320])
    assert [each["false_accept_rate"] for each in found["at_false_accept_rate"].values()] == [0, 0]
    assert ["over a trillion pairs" in message for message in messages] == [True, True]


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_dead_machine_s_lock_ends_where_only_folders_take_flock(number, tmp_path, monkeypatch):
    def as_on_lustre(descriptor, operation):
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", as_on_lustre)
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.01)
    (tmp_path / ".lock").write_text("4242\nanother-host\n")
    with locks.holding(tmp_path / ".lock", 1):
        assert [path.read_text() for path in tmp_path.iterdir()] == [""]


@pytest.mark.parametrize("answer", [None, OSError(errno.ENOTSUP, "A network share")])
def test_macos_is_asked_to_empty_the_drive_s_cache(answer, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control := MagicMock(side_effect=answer))
    files.write_text(tmp_path / "file", "text")
    SharedFile.open(tmp_path / "file", "r+b").sync()
    assert [call.args[1] for call in control.call_args_list] == [51] * 3  # with the folder


def test_windows_refuses_several_processes(beetles, tmp_path, monkeypatch):
    train = nearkin.train  # imported for this system
    monkeypatch.setattr("nearkin.distributed.agent.run_through_agent", None)
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="--processes does not work on Windows"):
        train(beetles, tmp_path / "run", **TINY, processes=2)
    assert not (tmp_path / "run").exists()


def test_a_triton_kernel_starts_on_its_tensors_gpu(monkeypatch):
    pytest.importorskip("triton")
    from nearkin.kernels.fused import nearest

    class OnSecondGpu(torch.Tensor):
        is_cuda = True

        def get_device(self):
            return 1

    current, launched_on = [0], []
    for name in ("_exchange_device", "_maybe_exchange_device"):
        monkeypatch.setattr(torch.cuda, name, lambda new: current.append(new) or current[-2])
    kernel = {(1,): lambda *_, **__: launched_on.append(current[-1])}
    monkeypatch.setattr(nearest, "nearest_kernel", kernel)
    points = torch.ones(2, 4).as_subclass(OnSecondGpu)
    nearest.nearest_rows(points, points, points[:, 0])
    assert (launched_on, current[-1]) == ([1], 0)
