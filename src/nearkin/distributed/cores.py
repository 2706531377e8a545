"""How many cores a process may count on. It needs no PyTorch."""

import os

_MOST_THREADS = 16


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def own_cores() -> int:
    """This rank's share of them."""
    if "SLURM_CPUS_PER_TASK" in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ:
        return min(usable_cores(), int(os.environ["SLURM_CPUS_PER_TASK"]))  # a task is a rank
    return max(1, usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def own_threads() -> int:
    """For arithmetic outside PyTorch, which heeds the same variable."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(asked)) if asked.isdigit() else min(_MOST_THREADS, own_cores())
