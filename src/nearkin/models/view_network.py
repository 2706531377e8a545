"""The network that label-free methods train: an embedder with throwaway heads."""

from itertools import groupby

import torch
from torch import Tensor, nn

from nearkin.models.embedder import Embedder
from nearkin.models.projector import Projector


class ViewNetwork(nn.Module):
    """Takes V views of n images, and returns:

    - their projections (n, V, d), or the neck's embeddings if there is no projector;
    - the probe's logits for the first view, (n, classes) or (n, 0);
    - with a local projector, each view's cells (n, rows, columns, c).
    """

    def __init__(self, embedder: Embedder, probe_classes: int) -> None:
        super().__init__()
        self.embedder = embedder
        self.projector: Projector | None = None
        self.local_projector: Projector | None = None
        self.probe = _linear_probe(embedder.width, probe_classes) if probe_classes else None

    def forward(self, *views: Tensor) -> tuple[Tensor, ...]:
        count = len(views[0])
        pooled = []
        cells = []
        for _, alike in groupby(views, lambda view: view.shape):  # equal sizes share a pass
            features, maps = self._features(torch.cat(list(alike)))
            pooled.append(features)
            if self.local_projector is not None:
                maps = maps.permute(0, 2, 3, 1)
                projected = self.local_projector(maps.flatten(0, 2)).unflatten(0, maps.shape[:3])
                cells += projected.split(count)
        features = torch.cat(pooled)
        project = self.embedder.project if self.projector is None else self.projector
        first = features[:count].detach()
        logits = first[:, :0] if self.probe is None else self.probe(first)
        return project(features).unflatten(0, (-1, count)).transpose(0, 1), logits, *cells

    def _features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with self.embedder.backbone_gradients():
            if self.local_projector is None:
                return self.embedder.features(images), images[:0]
            features, maps = self.embedder.features_and_maps(images)
        return features, maps[0]  # the finest


def _linear_probe(width: int, classes: int) -> nn.Module:
    """It starts at zero and draws no random numbers, so a run is the same with it as without."""
    linear = nn.utils.skip_init(nn.Linear, width, classes)
    for parameter in linear.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(nn.BatchNorm1d(width, affine=False), linear)
