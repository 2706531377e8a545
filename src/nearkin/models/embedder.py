"""Backbone, pooling and neck: from images to unit vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nearkin.data.images.resizing import Size
from nearkin.errors import InputError, require
from nearkin.kernels.tiles import unit_rows
from nearkin.models.backbones import find_backbone
from nearkin.models.backbones.base import Backbone
from nearkin.models.feature_cache import FeatureCache
from nearkin.models.pooling import GeM
from nearkin.models.spec import ModelSpec

_FAILURES_TO_RUN = AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError


class ImageModel(nn.Module):
    """Takes float images (batch, 3, *spec.size) in [0, 1] and returns unit rows (batch, dim)."""

    spec: ModelSpec
    dim: int

    @property
    def device(self) -> torch.device:
        return next(self.buffers(), torch.empty(0)).device


class Embedder(ImageModel):
    """The model that trains.

    Attributes:
        backbone: the network whose features are pooled.
        adapter: the `Backbone` that built that network, and knows how to run it.
        width: of the pooled features.
        lora_rank: set while the backbone has low-rank updates that are not yet merged.
        feature_cache: may be set if the backbone never changes.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, spec: ModelSpec, pretrained: bool = False, adapter: Backbone | None = None
    ) -> None:
        super().__init__()
        self.spec = spec
        self.adapter = adapter or find_backbone(spec.backbone, None, spec.description)
        self.backbone = self.adapter.build(spec.size, pretrained)
        self.lora_rank: int | None = None
        self.feature_cache: FeatureCache | None = None
        self._backbone_trains = True
        if spec.last_stride == 1:
            self.adapter.remove_last_stride(self.backbone)
        self.pool = GeM() if spec.pooling == "gem" else nn.AdaptiveAvgPool2d(1)
        for name, values in (("mean", spec.mean), ("std", spec.std)):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)
        width = self.width = self._measure_width()
        self.dim = spec.dim or width
        require(
            spec.neck == "linear" or self.dim == width,
            f"--neck {spec.neck} keeps the pooled width, {width}, so it cannot give --dim "
            f"{self.dim}. Leave out --dim, or use --neck linear.",
        )
        self.neck = _create_neck(spec.neck, width, self.dim)
        self.to(memory_format=self._memory_format)

    @property
    def neck_has_trained(self) -> bool:
        return any(bool(getattr(layer, "num_batches_tracked", 0)) for layer in self.neck)

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(layer, nn.BatchNorm2d) for layer in self.backbone.modules())

    @torch.no_grad()
    def takes(self, size: Size) -> bool:
        """Whether the backbone also runs on images of another size."""
        if self.adapter.preprocessing.is_size_fixed:
            return False
        try:
            self.eval().features(torch.zeros(1, 3, *size, device=self.device))
        except RuntimeError:
            return False
        return True

    @torch.no_grad()
    def map_widths(self) -> list[int]:
        """The channels of each map of `features_and_maps`."""
        blank = torch.zeros(1, 3, *self.spec.size, device=self.device)
        return [cells.shape[1] for cells in self.eval().features_and_maps(blank)[1]]

    def set_backbone_mode(self, trains: bool, freezes_norms: bool) -> None:
        """Before a training step: put what is frozen in evaluation mode, and out of autograd."""
        self._backbone_trains = trains
        self.backbone.train(trains)
        if freezes_norms:
            for layer in self.backbone.modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.eval()

    def backbone_gradients(self) -> torch.set_grad_enabled:
        """The context in which a training step pools features."""
        return torch.set_grad_enabled(self._backbone_trains and torch.is_grad_enabled())

    def forward(self, images: Tensor) -> Tensor:
        return self._embeddings(self.features(self._with_mirror_images(images)))

    def embeddings_and_cells(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """What `forward` gives, and the last feature map (batch, c, h, w), in one pass."""
        features, maps = self.features_and_maps(self._with_mirror_images(images))
        return self._embeddings(features), maps[-1][: len(images)]

    def _with_mirror_images(self, images: Tensor) -> Tensor:
        return torch.cat([images, images.flip(3)]) if self.spec.mirror else images

    def _embeddings(self, features: Tensor) -> Tensor:
        if not self.spec.mirror:
            return unit_rows(self.project(features))
        plain, mirrored = self.project(features).unflatten(0, (2, -1))
        # Sums average out noise. A few differences keep a marking apart from its mirror image.
        summed = summed_width(self.dim)
        sums = (plain + mirrored)[:, :summed]
        differences = (plain - mirrored)[:, summed:]
        return unit_rows(torch.cat([sums, differences], dim=1))

    def features(self, images: Tensor) -> Tensor:
        """The pooled features that the neck takes, (batch, width)."""
        if self.feature_cache is not None:
            return self.feature_cache(images, self._pooled)
        return self._pooled(images)

    def _pooled(self, images: Tensor) -> Tensor:
        if self.spec.pooling == "backbone" and self.spec.stages == 1:
            return self.adapter.pooled(self.backbone, self._normalised(images)).float()
        return self.features_and_maps(images)[0]

    def features_and_maps(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The pooled features, and each stage's map. Pooled tokens have only the last block's."""
        images = self._normalised(images)
        if self.spec.pooling == "tokens":
            return self._joined_tokens(images)
        maps, last = self.adapter.feature_maps(self.backbone, images, self.spec.stages)
        own_pooling = self.spec.pooling == "backbone"
        pooled = [self.pool(cells).flatten(1) for cells in (maps[:-1] if own_pooling else maps)]
        if own_pooling:
            pooled.append(self.adapter.pool(self.backbone, last))
        return torch.cat([part.float() for part in pooled], dim=1), maps

    def _joined_tokens(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Their lengths differ by block and by kind, so each is scaled to a mean square of 1."""
        states = self.adapter.tokens(self.backbone, images, self.spec.stages)
        parts = [part for s in states for part in (s.class_token, s.patches.mean((2, 3)))]
        scaled = [F.normalize(part.float()) * part.shape[1] ** 0.5 for part in parts]
        return torch.cat(scaled, dim=1), [states[-1].patches]

    def project(self, features: Tensor) -> Tensor:
        """Embeddings that are not yet unit, (batch, dim). The neck is small: it stays float32."""
        with torch.autocast(features.device.type, enabled=False):
            embeddings: Tensor = self.neck(features)
        return embeddings

    @property
    def _memory_format(self) -> torch.memory_format:
        is_last = self.adapter.prefers_channels_last
        return torch.channels_last if is_last else torch.contiguous_format

    def _normalised(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        if torch.compiler.is_exporting() and self.adapter.prefers_channels_last:
            return images  # a runtime chooses its own layout
        return images.contiguous(memory_format=self._memory_format)

    @torch.no_grad()
    def _measure_width(self) -> int:
        spec = self.spec
        self.eval()
        try:
            return self.features(torch.zeros(1, 3, *spec.size)).shape[1]
        except _FAILURES_TO_RUN as error:
            height, width = self.adapter.preprocessing.size
            raise InputError(
                f"{spec.backbone} cannot run with --size {spec.size[0]}x{spec.size[1]}, --pooling "
                f"{spec.pooling}, --stages {spec.stages} and --last-stride {spec.last_stride} "
                f"({error}). Try its own size, {height}x{width}, or --pooling backbone --stages 1."
            ) from error


def summed_width(dim: int) -> int:
    """How many first features of a mirrored model's embedding are sums."""
    return dim - dim // 4


def _create_neck(kind: str, width: int, dim: int) -> nn.Sequential:
    if kind == "none":
        return nn.Sequential()
    last = nn.BatchNorm1d(dim)
    last.bias.requires_grad_(False)  # cosines are measured from the origin
    if kind == "bn":
        return nn.Sequential(last)
    return nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, dim, bias=False), last)
