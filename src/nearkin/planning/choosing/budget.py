"""How much arithmetic a run may take."""

import time

import torch

from nearkin.distributed.cores import usable_cores
from nearkin.distributed.messages import on_leader
from nearkin.distributed.ranks import world_size
from nearkin.kernels.hardware import FLOAT_TYPES, choose_precision, has_fast_bf16

_HOUR = 3600
_CORE = 7e10  # operations a second that a run reaches
_CORE_WITH_BF16 = 1.7e11
_ACCELERATORS = {"cuda": 5e12, "mps": 1e12}
_FEWEST_CORES = 2
# Of the speed of one large product, by a whole run. Validation is in float32 in either case.
_REACHED_IN_FLOAT32 = 0.75
_REACHED_IN_HALF = 0.5
_OTHER_SECONDS = 20  # in which no network runs


def usual_budget(device: torch.device) -> float:
    """About an hour's. It is not timed, so that the same command makes the same choice again."""
    cores = max(_FEWEST_CORES, on_leader(usable_cores))
    core = _CORE_WITH_BF16 if on_leader(lambda: has_fast_bf16(device)) else _CORE
    return _HOUR * _ACCELERATORS.get(device.type, cores * core)


def timed_budget(minutes: float, device: torch.device) -> float:
    """Collective."""
    speed = on_leader(lambda: operations_per_second(device))
    seconds = max(60 * minutes - _OTHER_SECONDS, 30 * minutes)
    return seconds * speed * world_size()


def operations_per_second(device: torch.device) -> float:
    """What a run would reach, going by the time of a large product."""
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
    speed = min(speed, 4 * _ACCELERATORS.get(device.type, speed))
    return speed * (_REACHED_IN_FLOAT32 if dtype == torch.float32 else _REACHED_IN_HALF)
