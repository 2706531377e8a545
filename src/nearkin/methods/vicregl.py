"""VICRegL: VICReg on whole views, and on their cells, matched by location and by feature."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.data.transforms.augment import View
from nearkin.errors import require
from nearkin.losses.vicreg import TERMS, VICRegLLoss
from nearkin.methods.label_free import LabelFree
from nearkin.models.embedder import Embedder
from nearkin.settings.train import TrainSettings


class VICRegL(LabelFree):
    """The cells are those of the finest map that the model pools: a ViT's are its patches."""

    def __init__(
        self, embedder: Embedder, catalog: Catalog, settings: TrainSettings, cache_bytes: float
    ) -> None:
        super().__init__(embedder, catalog, settings, cache_bytes)
        if settings.alpha > 0:
            self.network.projector = self.create_projector(embedder.width, settings.projector)
        if settings.alpha < 1:
            require(
                hasattr(embedder.backbone, "forward_intermediates"),
                f"{embedder.spec.backbone} offers no feature map. Use --method vicreg.",
            )
            with torch.no_grad():
                blank = torch.zeros(1, 3, *embedder.spec.size, device=self.device)
                channels = embedder.eval().features_and_cells(blank)[1].shape[1]
            self.network.local_projector = self.create_projector(channels, settings.local_projector)
        self.criterion = VICRegLLoss(
            settings.invariance_weight,
            settings.variance_weight,
            settings.covariance_weight,
            alpha=settings.alpha,
        )

    def objective(
        self, indices: list[int], views: Sequence[View], projections: Tensor, cells: list[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        pixels = views[0].grid.new_tensor(self.embedder.spec.size[::-1]) / 2  # for x and y
        locations = [
            view.locations(*its_cells.shape[1:3]) * pixels
            for view, its_cells in zip(views, cells, strict=False)
        ]
        loss = self.criterion(projections.unbind(1), cells, locations)
        return loss, dict(zip(TERMS, self.criterion.terms, strict=True))
