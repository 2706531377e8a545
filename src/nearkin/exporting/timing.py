"""How fast models run. They take turns, so that they share the machine's noise."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from nearkin.models.embedder import ImageModel

TIMED_BATCH = 32

_SECONDS_A_TURN = 0.25
_TURNS = 2


def images_per_second(runs: Sequence[Callable[[], Any]]) -> list[float]:
    """The best speed of each function, which embeds one batch."""
    fastest = [float("inf")] * len(runs)
    for _ in range(_TURNS):
        for number, run in enumerate(runs):
            until = time.perf_counter() + _SECONDS_A_TURN
            while (started := time.perf_counter()) < until:
                run()
                fastest[number] = min(fastest[number], time.perf_counter() - started)
    return [TIMED_BATCH / seconds for seconds in fastest]


def time_modules(models: Sequence[ImageModel]) -> list[float]:
    return images_per_second([partial(_embed_grey, model) for model in models])


@torch.no_grad()
def _embed_grey(model: ImageModel) -> None:
    images = torch.full((TIMED_BATCH, 3, *model.spec.size), 0.5, device=model.device)
    model(images).cpu()  # the copy waits for a GPU
