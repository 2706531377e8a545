"""What goes wrong on real clusters, as far as CPUs can show it."""

import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import nearkin
from nearkin.data.images.loading import default_workers
from nearkin.distributed import cores, group
from nearkin.distributed.collectives import on_leader
from nearkin.distributed.launch import run_on_processes
from nearkin.errors import Stopped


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
