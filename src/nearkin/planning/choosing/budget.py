"""How much arithmetic a run may take."""

import time

import torch

from nearkin.distributed.cores import usable_cores
from nearkin.distributed.messages import on_leader
from nearkin.distributed.ranks import world_size
from nearkin.kernels.hardware import FLOAT_TYPES, choose_precision

_HOUR = 3600
_CORE = 7e10  # operations a second that training reaches
_ACCELERATORS = {"cuda": 5e12, "mps": 1e12}
_FEWEST_CORES = 2
_REACHED = 0.75  # of the speed of one large product, by a whole run


def usual_budget(device: torch.device) -> float:
    """About an hour's. It is not timed, so that the same command makes the same choice again."""
    cores = max(_FEWEST_CORES, on_leader(usable_cores))
    return _HOUR * _ACCELERATORS.get(device.type, cores * _CORE)


def timed_budget(minutes: float, device: torch.device) -> float:
    """Collective."""
    speed = on_leader(lambda: operations_per_second(device))
    return 60 * minutes * _REACHED * speed * world_size()


def operations_per_second(device: torch.device) -> float:
    side, repeats = (1024, 12) if device.type == "cpu" else (2048, 48)
    dtype = FLOAT_TYPES[choose_precision("auto", device)]
    matrix = torch.ones(side, side, dtype=dtype, device=device)
    (matrix @ matrix)[0, 0].item()  # the first product also starts the library
    started = time.perf_counter()
    for _ in range(repeats):
        product = matrix @ matrix
    product[0, 0].item()
    speed = 2 * side**3 * repeats / (time.perf_counter() - started)
    # Networks this small leave most of a large GPU idle.
    return min(speed, 4 * _ACCELERATORS.get(device.type, speed))
