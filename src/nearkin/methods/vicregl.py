"""VICRegL: VICReg on whole views, and on their cells, matched by location and by feature."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from nearkin.data.transforms.augment import View
from nearkin.errors import InputError
from nearkin.losses.vicreg import TERMS, VICRegLLoss
from nearkin.methods.label_free import LabelFree, LabelFreeSettings, resolve_label_free
from nearkin.models.projector import Projector
from nearkin.settings.request import Request
from nearkin.training.setup import Setup


@dataclass(frozen=True)
class Settings(LabelFreeSettings):
    alpha: float
    projector: str
    local_projector: str
    projector_norm: str
    invariance_weight: float
    variance_weight: float
    covariance_weight: float


class VICRegL(LabelFree[Settings]):
    """The cells are those of the finest map that the model pools: a ViT's are its patches."""

    @classmethod
    def resolve(cls, request: Request, setup: Setup) -> Settings:
        return resolve_label_free(request, setup, Settings, projector="1024-1024")

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        norm = settings.projector_norm
        if settings.alpha > 0:
            self.network.projector = Projector(setup.embedder.width, settings.projector, norm)
        if settings.alpha < 1:
            channels = self._count_channels()
            self.network.local_projector = Projector(channels, settings.local_projector, norm)
        self.criterion = VICRegLLoss(
            settings.invariance_weight,
            settings.variance_weight,
            settings.covariance_weight,
            alpha=settings.alpha,
        )

    def _count_channels(self) -> int:
        try:
            return self.embedder.map_widths()[0]
        except InputError as error:
            raise InputError(f"{error}. Use --method vicreg.") from error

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
