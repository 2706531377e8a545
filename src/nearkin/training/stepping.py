"""One optimiser step: mixed precision, accumulation, clipping and the schedule."""

import math
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nearkin.data.images.prefetching import prefetched
from nearkin.distributed.batch_norm import GlobalBatchNormMode
from nearkin.distributed.ranks import rank, world_size
from nearkin.errors import Diverged
from nearkin.kernels.attention import QuickAttention
from nearkin.kernels.copying import upload
from nearkin.kernels.hardware import FLOAT_TYPES
from nearkin.optim.gradients import agree_on_overflow, clip_grad_norm
from nearkin.optim.schedule import warmup_cosine
from nearkin.seeds import derive_seed
from nearkin.training.method import Method, Metrics, TrainingBatch
from nearkin.training.recomputing import Recomputer
from nearkin.training.state import TrainingState
from nearkin.training.stopwatch import Stopwatch


class _Replica(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        # DDP prints a warning on every rank unless it finds some parameter unused.
        self.unused = nn.Parameter(next(network.parameters()).new_zeros(1))

    def forward(self, *views: Tensor) -> Any:
        return self.network(*views)


def _replicate(network: nn.Module) -> nn.Module:
    # A frozen backbone is unused. Looking for that also stops DDP from regrouping its buckets after
    # the first step, which would make a resumed run add its gradients in another order.
    return DistributedDataParallel(_Replica(network), find_unused_parameters=True)


class Stepper:
    """Trains a method one step at a time. `step` counts those taken."""

    def __init__(
        self, method: Method[Any], *, compiles: bool = False, recomputes: bool = False
    ) -> None:
        self.method = method
        self.device = device = method.embedder.device
        self.settings = settings = method.setup.updates
        self.step = 0
        self.total_steps = method.setup.length.steps
        self.optimizers = method.create_optimizers()
        self.scaler = torch.amp.GradScaler(device.type, enabled=settings.precision == "fp16")
        self.state = TrainingState(method, self.optimizers, method.tables)
        self._groups = [group for each in self.optimizers for group in each.param_groups]
        self._peak_rates = [group["lr"] for group in self._groups]
        self._network = _replicate(method.network) if world_size() > 1 else method.network
        self._run = torch.compile(self._network) if compiles else self._network
        # In float32 on a CPU one process takes the global route, so that it rounds as several do.
        is_exact = settings.precision == "fp32" and device.type == "cpu" and not compiles
        self._has_global_norms = world_size() > 1 or is_exact
        self._has_images = True
        self._has_quick_attention = not (is_exact or compiles) and device.type == "cpu"
        self._recomputer = Recomputer(method.embedder.backbone, self._modes) if recomputes else None

    def steps(self, last_step: int, workers: int, clock: Stopwatch) -> Generator[Metrics]:
        """Take steps up to `last_step`, and yield the metrics of each. Batches are read ahead."""
        method = self.method
        accumulate = method.setup.batches.accumulate
        positions = range(self.step * accumulate, last_step * accumulate)
        planned = ((position, method.images_for(position)) for position in positions)
        with closing(prefetched(lambda each: method.load(*each), planned, workers)) as batches:
            while self.step < last_step:
                started = time.monotonic()
                with clock("waiting for images"):
                    taken = list(islice(batches, accumulate))
                with clock("steps"):
                    metrics = self.take(taken)
                epoch = round(self.step / method.setup.length.steps_per_epoch, 4)
                speed = method.setup.batches.images_per_step / (time.monotonic() - started)
                yield {"epoch": epoch, **metrics, "images_per_second": round(speed, 1)}

    def take(self, batches: Sequence[TrainingBatch]) -> Metrics:
        """Average these batches into one update, and return the metrics to log."""
        metrics = self.accumulate_gradients(batches)
        if not math.isfinite(metrics["loss"]):
            raise Diverged(f"The loss at step {self.step + 1} is not finite.")
        self._update()
        self.step += 1
        return {**metrics, "lr": self._groups[0]["lr"]}

    def accumulate_gradients(self, batches: Sequence[TrainingBatch]) -> Metrics:
        """Forward and backward passes, with no update."""
        self.method.train()
        self.method.before_step(self.step)
        figures: list[tuple[str, Tensor]] = []
        for batch in batches:
            self._seed_dropout(batch.position)
            waits = batch is not batches[-1] and isinstance(self._network, DistributedDataParallel)
            with self._network.no_sync() if waits else nullcontext():  # type: ignore[operator]
                loss, metrics = self.method.loss(batch, self._forward)
                self.scaler.scale(loss / len(batches)).backward()
            figures += {"loss": loss, **metrics}.items()
        # Reading them in one go makes the host wait for a GPU only once.
        values = torch.stack([upload(value.detach().float(), self.device) for _, value in figures])
        totals: defaultdict[str, float] = defaultdict(float)
        for (name, _), value in zip(figures, values.tolist(), strict=True):
            totals[name] += value
        return {name: total / len(batches) for name, total in totals.items()}

    def _forward(self, *views: Tensor) -> tuple[Tensor, ...]:
        # Many backbones cannot run on no images, so a rank without any runs a blank one.
        count = len(views[0])
        dtype = FLOAT_TYPES[self.settings.precision]
        if count == 0:
            views = tuple(view.new_zeros((1, *view.shape[1:])) for view in views)
        autocast = torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32)
        self._has_images = count > 0
        recomputing = self._recomputer.applied() if self._recomputer else nullcontext()
        with autocast, self._modes(), recomputing:
            return tuple(output[:count] for output in self._run(*views))

    @contextmanager
    def _modes(self) -> Iterator[None]:
        norms = GlobalBatchNormMode(self._has_images) if self._has_global_norms else nullcontext()
        with norms, QuickAttention() if self._has_quick_attention else nullcontext():
            yield

    def _update(self) -> None:
        settings = self.settings
        share = warmup_cosine(self.step, self.total_steps, settings.warmup, settings.lr_floor)
        for group, peak in zip(self._groups, self._peak_rates, strict=True):
            group["lr"] = peak * share
        if self.scaler.is_enabled():
            agree_on_overflow(*self.optimizers)
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
        if settings.clip_norm is not None:
            named = dict(self.method.named_parameters())
            sharded = [named.pop(name) for name in self.method.tables if name in named]
            clip_grad_norm(named.values(), sharded, settings.clip_norm)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
            optimizer.zero_grad()
        self.scaler.update()

    def _seed_dropout(self, position: int) -> None:
        """Dropout draws from the global generator. Keying it leaves no random state to save."""
        seed = derive_seed(self.method.seed, "dropout", position, rank())
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)
