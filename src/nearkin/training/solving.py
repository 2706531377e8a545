"""Methods that find their weights in closed form, with no batches and no optimiser."""

import time
from collections.abc import Generator
from typing import Any, NamedTuple

from nearkin.training.method import Method, Metrics, Settings
from nearkin.training.state import TrainingState, adopt_leaders_state
from nearkin.training.stopwatch import Stopwatch


class Solution(NamedTuple):
    loss: float
    images: int  # that it was fitted to


class SolvedMethod(Method[Settings]):
    """Its run has one step, which is `solve`."""

    def solve(self) -> Solution:
        """Collective."""
        raise NotImplementedError


class Solver:
    """Takes the place of a `Stepper`."""

    total_steps = 1
    scaler = None

    def __init__(self, method: SolvedMethod[Any]) -> None:
        self.method = method
        self.step = 0
        self.state = TrainingState(method, [], method.tables)
        adopt_leaders_state(method)  # a user's own module may differ between ranks

    def steps(self, last_step: int, workers: int, clock: Stopwatch) -> Generator[Metrics]:
        started = time.perf_counter()
        with clock("steps"):
            loss, images = self.method.solve()
        self.step = 1
        epoch = round(images / len(self.method.setup.catalog), 4)
        speed = round(images / (time.perf_counter() - started), 1)
        yield {"epoch": epoch, "loss": loss, "lr": 0.0, "images_per_second": speed}
