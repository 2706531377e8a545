"""What goes wrong on real clusters, as far as CPUs can show it."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import time
from datetime import timedelta
from functools import partial

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file

import nearkin
from helpers import TINY, last_state, losses
from nearkin import locks
from nearkin.cli import main
from nearkin.data.images.loading import default_workers
from nearkin.diagnosing import feeding
from nearkin.distributed import cores, group, signals
from nearkin.distributed.launch import run_on_processes
from nearkin.distributed.messages import on_leader
from nearkin.errors import Stopped
from nearkin.kernels import dispatch
from nearkin.methods.cluster import Cluster
from nearkin.runs.run_folder import RunFolder
from nearkin.training import loop


def work_in_a_group_like_nccl():
    """It carries no CPU tensors, and has a short timeout."""
    dist.init_process_group("cuda:gloo")
    on_leader(lambda: None)
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.5))
    on_leader(lambda: time.sleep(1.5))
    points = torch.eye(4)[2 * dist.get_rank() :][:2]
    loss = nearkin.MarginSoftmax(4, 4)(points, points.argmax(1))
    return float(loss.detach()), nearkin.KMeans(4).fit(points).cluster_sizes_.tolist()


def test_host_work_avoids_the_users_group_and_its_timeout():
    loss, sizes = run_on_processes(2, work_in_a_group_like_nccl)
    alone = nearkin.MarginSoftmax(4, 4)(torch.eye(4), torch.arange(4))
    assert loss == pytest.approx(float(alone.detach()), rel=1e-2)
    assert sizes == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("error", "ending"), [(MemoryError(), "abort"), (Stopped("Stopped.", 15), "destroy")]
)
def test_a_failed_rank_does_not_wait_for_nccl(error, ending, monkeypatch):
    def fail():
        raise error

    with pytest.raises(type(error)):
        run_on_processes(1, fail)
    calls = []
    monkeypatch.delattr("sys.last_value", raising=False)  # pytest sets it after a failure
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_backend", lambda: "nccl")
    monkeypatch.setattr(dist, "destroy_process_group", lambda: calls.append("destroy"))
    monkeypatch.setattr(
        dist.distributed_c10d, "_abort_process_group", lambda: calls.append("abort")
    )
    group._leave()
    assert calls == [ending]


def test_a_slurm_task_takes_the_one_gpu_that_it_sees(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setenv("LOCAL_RANK", "3")
    with pytest.raises(nearkin.InputError, match="has 1 GPUs"):
        group.choose_device()
    monkeypatch.setenv("SLURM_GPUS_PER_TASK", "1")
    assert group.choose_device() == torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("variables", "workers"),
    [
        ({"TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": "4"}, 6),
        ({"TORCHELASTIC_RUN_ID": "a", "LOCAL_WORLD_SIZE": "8", "SLURM_CPUS_PER_TASK": "24"}, 3),
        ({"LOCAL_WORLD_SIZE": "8", "SLURM_CPUS_PER_TASK": "5"}, 5),
    ],
)
def test_the_loader_uses_the_ranks_cores(variables, workers, monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 24)
    monkeypatch.setattr(os, "environ", variables | {"OMP_NUM_THREADS": "1"})
    assert default_workers() == workers


@pytest.fixture
def without_flock(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "_RENEWAL_SECONDS", 0.05)


@pytest.mark.usefixtures("without_flock")
def test_without_flock_a_live_holder_blocks_and_a_dead_one_does_not(beetles, tmp_path):
    options = TINY | {"steps": 2, "holdout": 0}
    nearkin.train(beetles, tmp_path, **options, stop_after=1)
    with RunFolder(tmp_path).locked():
        (lock,) = tmp_path.glob("*lock*")
        with pytest.raises(nearkin.InputError, match="Another trainer"):
            nearkin.train(beetles, tmp_path, **options)
    lock.write_text("4242\nanother-host\n")
    assert nearkin.train(beetles, tmp_path, **options)["finished"]


def test_a_signal_cuts_a_long_round_short(beetles, tmp_path, monkeypatch):
    options = TINY | {"method": "cluster", "steps": 4, "rounds": 2, "holdout": 0, "log_every": 1}
    nearkin.train(beetles, tmp_path / "whole", **options)
    prepare = Cluster.before_round

    def cluster_for_long(method, number):
        if number == 1:
            os.kill(os.getpid(), signal.SIGUSR1)
            for _ in range(3000):
                time.sleep(0.01)
            pytest.fail("The round was waited for.")
        return prepare(method, number)

    with monkeypatch.context() as patch:
        patch.setattr(signals, "_GRACE_SECONDS", 0.1)
        patch.setattr(loop, "_MOST_LOST_SECONDS", 0)
        patch.setattr(Cluster, "before_round", cluster_for_long)
        with pytest.raises(Stopped, match="SIGUSR1, and saved at step 2"):
            nearkin.train(beetles, tmp_path / "run", **options)
    nearkin.train(beetles, tmp_path / "run", **options)
    assert last_state(tmp_path / "run") == last_state(tmp_path / "whole")


def test_it_imports_without_the_signals_that_windows_lacks():
    program = (
        "import signal; del signal.SIGQUIT, signal.SIGUSR1, signal.SIGHUP\n"
        "import nearkin.distributed.agent\n"
        "import nearkin.distributed.launch as launch; launch.run_on_processes(1, print)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_gradient_checkpointing_keeps_less_and_changes_nothing(beetles, tmp_path):
    saved_bytes = {}
    for is_on in (False, True):
        sizes = []

        def note(tensor, sizes=sizes):
            sizes.append(tensor.nbytes)
            return tensor

        options = TINY | {"steps": 3, "holdout": 0, "gradient_checkpointing": is_on}
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            nearkin.train(beetles, tmp_path / str(is_on), **options)
        saved_bytes[is_on] = sum(sizes)
    plain, recomputed = (load_file(tmp_path / f"{on}/model.safetensors") for on in (False, True))
    torch.testing.assert_close(recomputed, plain)
    assert saved_bytes[True] < 0.8 * saved_bytes[False]


def test_a_compiled_network_trains_as_the_plain_one(beetles, tmp_path, monkeypatch):
    graphs = []

    def backend(graph, _):  # Inductor would spend minutes in the C++ compiler
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    options = TINY | {"steps": 3, "holdout": 0, "log_every": 1}
    nearkin.train(beetles, tmp_path / "plain", **options)
    nearkin.train(beetles, tmp_path / "compiled", **options, compile=True)
    assert len(graphs) == 1
    assert losses(tmp_path / "compiled") == pytest.approx(losses(tmp_path / "plain"), rel=1e-2)
    assert nearkin.load(tmp_path / "compiled").dim == 16


def test_the_doctor_fails_on_a_wrong_kernel(beetles, monkeypatch, capsys):
    monkeypatch.setattr(feeding, "_SIZE", (32, 32))
    monkeypatch.setattr(feeding, "_SECONDS", 0)
    assert main(["doctor", str(beetles)]) == 0
    assert "images a second are decoded" in capsys.readouterr().out
    monkeypatch.setattr(dispatch, "agree", lambda *_: False)
    assert main(["doctor", str(beetles)]) == 1
    assert "NEARKIN_KERNELS=torch" in capsys.readouterr().out
