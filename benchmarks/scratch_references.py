"""The references of from_scratch.py: lightly's losses, and DeepCluster-v2, each in a plain loop."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from lightly import loss as losses
from lightly import transforms
from lightly.models.modules import SwaVPrototypes
from PIL import Image
from torch import Tensor, nn

from fashion import SIDE
from nearkin import Projector
from nearkin.data.transforms.augment import Augmentation
from nearkin.kernels.hardware import has_fast_bf16
from nearkin.optim.schedule import warmup_cosine

BATCH = 256
WIDTH, GRID = 128, 4  # of the last feature map
PROJECTOR, LOCAL_PROJECTOR, CLUSTER_PROJECTOR = "512-512", "64-64", "512-128"
CLUSTERS = 100  # in each head
HEADS = 3
MIN_AREA = 0.5
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# lightly's, with no blur, as it advises for images this small. Grey ones have no hue to change.
OWN_TRANSFORMS = {
    "vicreg": transforms.VICRegTransform(SIDE, min_scale=MIN_AREA, gaussian_blur=0),
    "vicregl": transforms.VICRegLTransform(
        SIDE,
        n_local_views=0,
        global_crop_scale=(MIN_AREA, 1),
        global_grid_size=GRID,
        global_gaussian_blur_prob=0,
    ),
    "swav": transforms.SwaVTransform(
        (SIDE, SIDE), (2, 0), (MIN_AREA, MIN_AREA), (1, 1), cj_strength=0.5, gaussian_blur=0
    ),
}
OWN_TRANSFORMS["deepcluster"] = OWN_TRANSFORMS["swav"]
BATCHED_TRANSFORM = Augmentation(min_area=MIN_AREA, stretch=0.14, flip=True, jitter=0.4)


class Batch(NamedTuple):
    rows: Tensor
    views: list[Tensor]
    grids: list[Tensor]  # (n, GRID, GRID, 2), where each cell lies in its image


def small_network() -> nn.Module:
    """From 28 × 28 pixels to 4 × 4 cells."""
    layers, inputs = [], 3
    for outputs, stride in ((16, 2), (32, 2), (64, 1), (WIDTH, 2)):
        convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        inputs = outputs
    return nn.Sequential(*layers)


def as_pixels(images: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(images).to(device)[..., None].expand(-1, -1, -1, 3)


def normalised(images: Tensor) -> Tensor:
    mean, deviation = (images.new_tensor(each)[:, None, None] for each in (MEAN, DEVIATION))
    return (images - mean) / deviation


class Reference(nn.Module):
    def __init__(self, network: nn.Module, projector: str) -> None:
        super().__init__()
        self.network = network
        self.projector = Projector(WIDTH, projector)

    def project(self, views: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Each view's projections, and the feature maps of all."""
        images = torch.cat(views).contiguous(memory_format=torch.channels_last)
        with self.autocast():
            maps = self.network(images)
            projections = self.projector(maps.mean((2, 3)))
        return list(projections.float().chunk(len(views))), maps

    def autocast(self) -> torch.autocast:
        device = next(self.parameters()).device
        return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bf16(device))

    def before_epoch(self, epoch: int, batches: Iterator[Batch]) -> None:
        pass


class VICReg(Reference):
    def __init__(self, network: nn.Module, images: int) -> None:
        super().__init__(network, PROJECTOR)
        self.criterion = losses.VICRegLoss()

    def forward(self, batch: Batch) -> Tensor:
        return self.criterion(*self.project(batch.views)[0])


class VICRegL(Reference):
    def __init__(self, network: nn.Module, images: int) -> None:
        super().__init__(network, PROJECTOR)
        self.local_projector = Projector(WIDTH, LOCAL_PROJECTOR)
        self.criterion = losses.VICRegLLoss()

    def forward(self, batch: Batch) -> Tensor:
        projections, maps = self.project(batch.views)
        with self.autocast():
            cells = self.local_projector(maps.permute(0, 2, 3, 1).flatten(0, 2))
        cells = cells.float().unflatten(0, (2, -1, GRID, GRID))
        return self.criterion(list(zip(projections, cells, strict=True)), batch.grids)


class SwAV(Reference):
    def __init__(self, network: nn.Module, images: int) -> None:
        super().__init__(network, CLUSTER_PROJECTOR)
        self.prototypes = SwaVPrototypes(128, CLUSTERS)
        self.criterion = losses.SwaVLoss()

    def forward(self, batch: Batch) -> Tensor:
        self.prototypes.normalize()
        projections, _ = self.project(batch.views)
        return self.criterion([self.prototypes(F.normalize(each)) for each in projections], [])


class DeepCluster(Reference):
    def __init__(self, network: nn.Module, images: int) -> None:
        super().__init__(network, CLUSTER_PROJECTOR)
        self.register_buffer("banks", torch.zeros(2, images, 128))
        self.register_buffer("centroids", torch.zeros(HEADS, CLUSTERS, 128))
        self.register_buffer("labels", torch.zeros(HEADS, images, dtype=torch.int64))

    @torch.no_grad()
    def before_epoch(self, epoch: int, batches: Iterator[Batch]) -> None:
        import faiss

        for batch in batches if epoch == 0 else ():
            self._remember(batch)
        for head in range(HEADS):
            bank = self.banks[head % 2].cpu().numpy()
            kmeans = faiss.Kmeans(128, CLUSTERS, niter=10, spherical=True, seed=epoch + head)
            kmeans.train(bank)
            self.centroids[head] = torch.from_numpy(kmeans.centroids)
            self.labels[head] = torch.from_numpy(kmeans.assign(bank)[1])

    def forward(self, batch: Batch) -> Tensor:
        logits = self._remember(batch).flatten(0, 1) @ self.centroids.mT / 0.1
        labels = self.labels[:, batch.rows].repeat(1, 2)  # (heads, views × n)
        return F.cross_entropy(logits.flatten(0, 1), labels.ravel())

    def _remember(self, batch: Batch) -> Tensor:
        units = F.normalize(torch.stack(self.project(batch.views)[0]), dim=2)
        self.banks[:, batch.rows] = units.detach()
        return units


REFERENCES = {"vicreg": VICReg, "vicregl": VICRegL, "deepcluster": DeepCluster, "swav": SwAV}


def own_batch(method: str, images: np.ndarray, rows: Tensor, device: torch.device) -> Batch:
    """One image at a time, as a data loader would."""
    each = [OWN_TRANSFORMS[method](Image.fromarray(images[row]).convert("RGB")) for row in rows]
    stacked = [torch.stack(column).to(device) for column in zip(*each, strict=True)]
    return Batch(rows.to(device), stacked[:2], stacked[2:])


def batched_batch(method: str, images: np.ndarray, rows: Tensor, device: torch.device) -> Batch:
    pixels, key = as_pixels(images[rows.numpy()], device), int(torch.randint(1 << 30, ()))
    views = [BATCHED_TRANSFORM.view(pixels, (SIDE, SIDE), range(len(rows)), key, n) for n in (0, 1)]
    grids = [view.locations(GRID, GRID) for view in views if method == "vicregl"]
    return Batch(rows.to(device), [normalised(view.images) for view in views], grids)


def train_reference(
    method: str,
    network: nn.Module,
    images: np.ndarray,
    device: torch.device,
    *,
    epochs: float,
    lr: float,
    is_batched: bool,
) -> None:
    """With nearkin's optimiser, schedule and precision."""
    model = REFERENCES[method](network, len(images)).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr, (0.9, 0.99), weight_decay=0.05, fused=True
    )
    steps = math.ceil(epochs * math.ceil(len(images) / BATCH))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: warmup_cosine(min(step, steps - 1), steps, 0.1, 0)
    )
    load = batched_batch if is_batched else own_batch

    def batches() -> Iterator[Batch]:
        for rows in torch.randperm(len(images)).split(BATCH):
            yield load(method, images, rows, device)

    for epoch in range(math.ceil(epochs)):
        model.before_epoch(epoch, batches())
        for batch in batches():
            if schedule.last_epoch == steps:
                return
            model(batch).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
