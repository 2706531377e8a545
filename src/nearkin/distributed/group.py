"""Choosing a device, and joining the process group that torchrun describes."""

import atexit
import os
import sys
import threading
import time

import torch
import torch.distributed as dist

from nearkin.distributed.failures import has_failed
from nearkin.distributed.host import host_group
from nearkin.distributed.ranks import awaits_joining, under_torchrun
from nearkin.errors import require, require_choice
from nearkin.settings.train import DEVICES


def choose_device(name: str = "auto") -> torch.device:
    """The device for this process: its own GPU if there is one to use, or the CPU."""
    require_choice("device", name, DEVICES)
    if name == "mps":
        require(torch.backends.mps.is_available(), "PyTorch sees no Apple GPU. Use --device cpu.")
        require(not under_torchrun(), "--device mps takes one process. Leave out --processes.")
        return torch.device("mps", 0)
    joined_on_cpus = dist.is_initialized() and dist.get_backend() == "gloo"
    if name == "cpu" or (name == "auto" and (joined_on_cpus or not torch.cuda.is_available())):
        return torch.device("cpu")
    require(torch.cuda.is_available(), "PyTorch sees no CUDA device. Use --device cpu.")
    index, count = int(os.environ.get("LOCAL_RANK", "0")), torch.cuda.device_count()
    if (
        count == 1
        and "SLURM_GPUS_PER_TASK" in os.environ
        and "TORCHELASTIC_RUN_ID" not in os.environ
    ):
        index = 0  # each task sees only its own
    require(index < count, f"This machine has {count} GPUs. Use at most that many processes.")
    return torch.device("cuda", index)


def join(device_name: str = "auto") -> torch.device:
    """Choose the device and, under torchrun, join the other processes until exit."""
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if awaits_joining():
        _exit_with_launcher()
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)
        host_group()
    return device


def _leave() -> None:
    if not dist.is_initialized():
        return
    is_uncaught = hasattr(sys, "last_value")
    # Destroying an NCCL group waits for the other ranks, which may be waiting for this one.
    if (has_failed.is_set() or is_uncaught) and dist.get_backend() == "nccl":
        dist.distributed_c10d._abort_process_group()
    else:
        dist.destroy_process_group()


def _exit_with_launcher() -> None:
    """torchrun's workers would outlive a killed agent, training on and holding the run's lock."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    launcher = int(os.environ.get("NEARKIN_LAUNCHER_PID", os.getppid()))

    def watch() -> None:
        while os.getppid() == launcher:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, name="launcher-watch", daemon=True).start()
