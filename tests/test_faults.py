"""Signals, crashes and full disks, with the real program. benchmarks/faults.py runs longer."""

import os
import resource
import shutil
import signal
from contextlib import contextmanager

import psutil
import pytest

import nearkin
from helpers import LABEL_FREE, TINY, flags, last_state, losses, start, training_lines, wait_for

OPTIONS = {**TINY, "steps": 60, "log_every": 1, "sample_rate": 0.5}


@contextmanager
def training(data, run, env=None, **options):
    """The program, once it has taken a few more steps; and its ranks' processes."""
    done = len(training_lines(run))
    process = start("train", data, "--out", run, *flags(**OPTIONS | options), env=env)
    try:
        wait_for(lambda: len(training_lines(run)) >= done + 3, process)
        workers = [p for p in psutil.Process(process.pid).children() if "RANK" in p.environ()]
        yield process, sorted(workers, key=lambda worker: worker.environ()["RANK"])
    finally:
        process.kill()
        process.communicate()


def saved_steps(run):
    return sorted(int(folder.name[5:]) for folder in run.glob("checkpoints/step-*"))


@pytest.mark.parametrize(
    ("number", "processes", "target"),
    [(signal.SIGINT, 1, None), (signal.SIGTERM, 2, None), (signal.SIGUSR1, 2, 1)],
)
def test_a_signal_saves_and_exits(number, processes, target, beetles, tmp_path):
    scontrol, run = tmp_path / "scontrol", tmp_path / "run"
    scontrol.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    scontrol.chmod(0o755)
    (tmp_path / "calls").touch()
    slurm = os.environ | {"SLURM_JOB_ID": "77", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with training(beetles, run, slurm, processes=processes, steps=9999) as (process, workers):
        (process if target is None else workers[target]).send_signal(number)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert "Traceback" not in errors
    assert saved_steps(run) == [training_lines(run)[-1]["step"]]
    assert (tmp_path / "calls").read_text() == ("requeue 77\n" if number == signal.SIGUSR1 else "")


@pytest.mark.slow
def test_killed_runs_end_with_identical_weights(beetles, tmp_path):
    options, run = (
        {"processes": 3, "checkpoint_every": 2, "steps": 24, "holdout": 0},
        tmp_path / "run",
    )
    nearkin.train(beetles, tmp_path / "whole", **OPTIONS | options)
    with training(beetles, run, **options) as (process, workers):
        wait_for(lambda: any(run.glob("checkpoints/.step-*/*")), process)  # during a save
        process.kill()
        process.communicate(timeout=60)  # the workers hold its pipes open until they end
    with training(beetles, run, **options) as (process, workers):
        workers[1].kill()
        assert "Rank 1 was killed by SIGKILL" in process.communicate(timeout=60)[1]
        assert process.returncode == 1
    nearkin.train(beetles, run, **OPTIONS | options)
    assert losses(run) == losses(tmp_path / "whole")
    assert (run / "model.safetensors").read_bytes() == (
        tmp_path / "whole/model.safetensors"
    ).read_bytes()


def test_a_second_trainer_is_refused(beetles, tmp_path):
    with (
        training(beetles, tmp_path, steps=99999),
        pytest.raises(nearkin.InputError, match="Another trainer"),
    ):
        nearkin.train(beetles, tmp_path)
    assert nearkin.train(beetles, tmp_path, **OPTIONS, stop_after=1)["step"] == 1


def test_the_user_sees_the_failing_ranks_error(beetles, tmp_path):
    data = shutil.copytree(beetles, tmp_path / "data")
    options = {"processes": 2, "sampler": "ordered", "cache_gb": 0, "holdout": 0, "steps": 9999}
    with training(data, tmp_path / "run", **options) as (process, _):
        for file in sorted(data.glob("*/*.jpg"))[16:32]:  # rank 1's half of the first batch
            file.write_text("gone bad")
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 2
    assert "cannot be read, which is over 5%" in errors
    assert "Traceback" not in errors
    assert "over 5%" in (tmp_path / "run" / "logs" / "rank-1.log").read_text()


def test_a_file_that_goes_bad_is_skipped_and_the_run_still_resumes(beetles, tmp_path):
    data, run = shutil.copytree(beetles, tmp_path / "data"), tmp_path / "run"
    options = {"processes": 2, "sampler": "ordered", "cache_gb": 0, "holdout": 0, "steps": 9999}
    with training(data, run, **options) as (process, _):
        (data / "beetle-0003" / "02.jpg").write_text("gone bad")  # the 21st image: rank 1's
        wait_for((run / "skipped.csv").exists, process)
        process.terminate()
        process.communicate(timeout=60)
    listed = (run / "skipped.csv").read_text()
    assert listed.splitlines()[1:] == ["beetle-0003/02.jpg,it is not an image in a known format"]
    step = saved_steps(run)[-1] + 2
    assert nearkin.train(data, run, stop_after=step)["step"] == step
    assert (run / "skipped.csv").read_text() == listed


@pytest.mark.parametrize("method", LABEL_FREE)
def test_a_killed_run_without_labels_ends_with_identical_weights(method, beetles, tmp_path):
    options = {"method": method, "checkpoint_every": 5, "steps": 21, "rounds": 3, "blend": 0.3}
    options |= {"neighbors": 3} if method == "vicreg" else {}
    nearkin.train(beetles, tmp_path / "whole", **OPTIONS | options)
    with training(beetles, tmp_path / "run", **options) as (process, _):
        wait_for(lambda: saved_steps(tmp_path / "run"), process)
    for stop_after in (14, 17, None):  # at a round's end, and within one
        nearkin.train(beetles, tmp_path / "run", **OPTIONS | options, stop_after=stop_after)
    assert losses(tmp_path / "run") == losses(tmp_path / "whole")
    assert last_state(tmp_path / "run") == last_state(tmp_path / "whole")


def test_a_full_disk_leaves_the_last_checkpoint_whole(beetles, tmp_path):
    options = OPTIONS | {"steps": 6, "checkpoint_every": 2, "keep_checkpoints": 1}
    nearkin.train(beetles, tmp_path, **options, stop_after=2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Room for the model but not for a checkpoint: the system then fails the write part way.
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (2 * (tmp_path / "model.safetensors").stat().st_size, limits[1])
    )
    try:
        with pytest.raises(nearkin.NearkinError, match="Earlier checkpoints are whole"):
            nearkin.train(beetles, tmp_path, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [folder.name for folder in (tmp_path / "checkpoints").iterdir()] == ["step-00000002"]
    assert nearkin.train(beetles, tmp_path, **options)["finished"]
