"""VICReg and VICRegL (Bardes, Ponce and LeCun, 2022), over the global batch."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from nearkin.distributed.collectives import Shares
from nearkin.errors import require

TERMS = ("invariance", "variance", "covariance")

_LARGE_VIEWS = 2
_LEAST_VARIANCE = 1e-4


class VICRegLoss(nn.Module):
    """Pulls views of an image together, while it keeps features spread out and uncorrelated.

    Call it with two or more views (n, d) of this rank's images, not normalised. Each of the first
    two is paired with every other. It returns the global batch's loss.

    Attributes:
        terms: the last batch's invariance, variance and covariance, before their weights.
    """

    def __init__(
        self, invariance: float = 25.0, variance: float = 25.0, covariance: float = 1.0
    ) -> None:
        super().__init__()
        self.weights = (invariance, variance, covariance)
        require(min(self.weights) >= 0, f"The weights must not be negative; got {self.weights}.")
        self.terms = torch.zeros(3)

    def forward(self, *views: Tensor) -> Tensor:
        with torch.autocast(views[0].device.type, enabled=False):
            terms = _global_terms(views, _shares(views))
            terms = terms * terms.new_tensor([1, 1, 2])  # covariance is summed over a pair of views
            self.terms = terms.detach()
            return terms @ terms.new_tensor(self.weights)


class VICRegLLoss(nn.Module):
    """VICReg on whole views, and on the cells of their feature maps that match.

    As published, covariance is averaged over views, so it weighs half of what it does in VICReg.

    Args:
        alpha: the share of the whole views' loss.
        matches: how many of the closest matches count for each image: from a large view to
            another, and back.
        limit_feature_matches: apply `matches` to matches by feature too, not only by location.
    """

    def __init__(
        self,
        invariance: float = 25.0,
        variance: float = 25.0,
        covariance: float = 1.0,
        *,
        alpha: float = 0.75,
        matches: tuple[int, int] = (20, 4),
        limit_feature_matches: bool = False,
    ) -> None:
        super().__init__()
        self.weights = (invariance, variance, covariance)
        require(min(self.weights) >= 0, f"The weights must not be negative; got {self.weights}.")
        require(0 <= alpha <= 1, f"alpha must be in [0, 1]; got {alpha}.")
        require(min(matches) >= 1, f"matches must be at least 1; got {matches}.")
        self.alpha, self.matches = alpha, matches
        self.limit_feature_matches = limit_feature_matches
        self.terms = torch.zeros(3)

    def forward(
        self, views: Sequence[Tensor], cells: Sequence[Tensor], locations: Sequence[Tensor]
    ) -> Tensor:
        """For each view: its embeddings (n, d), its cells' (n, …, c), and their places (n, …, 2).

        `views` may be empty if `alpha` is 0, and the other two if it is 1.
        """
        given = views if self.alpha else cells
        shares, parts = _shares(given), []
        with torch.autocast(given[0].device.type, enabled=False):
            if self.alpha > 0:
                parts.append(self.alpha * _global_terms(views, shares))
            if self.alpha < 1:
                parts.append((1 - self.alpha) * self._local_terms(cells, locations, shares))
            terms = torch.stack(parts).sum(0)
            self.terms = terms.detach()
            return terms @ terms.new_tensor(self.weights)

    def _local_terms(
        self, cells: Sequence[Tensor], locations: Sequence[Tensor], shares: Shares
    ) -> Tensor:
        require(
            [each.shape[:-1] for each in cells] == [each.shape[:-1] for each in locations],
            "Give each view's cells, and a location for every cell.",
        )
        cells = [shares.gather(_wide(each).flatten(1, -2)) for each in cells]  # (B, cells, c)
        locations = [shares.gather(_wide(each).flatten(1, -2)) for each in locations]

        @cache  # two large views meet twice, and their matches by feature are the same each time
        def terms(source: int, target: int, is_by_location: bool, count: int) -> Tensor:
            keys = locations if is_by_location else cells
            sources, targets = _closest_matches(keys[source], keys[target], count)
            return _terms([_take(cells[source], sources), _take(cells[target], targets)], [(0, 1)])

        parts: list[Tensor] = []
        for pair in _pairs(len(cells)):
            for (source, target), most in zip((pair, pair[::-1]), self.matches, strict=True):
                by_feature = most if self.limit_feature_matches else cells[source].shape[1]
                parts += terms(source, target, True, most), terms(source, target, False, by_feature)
        return 2 * torch.stack(parts).mean(0)  # the two kinds of matching add up


def _shares(views: Sequence[Tensor]) -> Shares:
    require(len(views) >= 2, f"VICReg compares at least two views; got {len(views)}.")
    shares = Shares(len(views[0]))
    require(
        shares.total >= 2,
        f"A batch of {shares.total} has no variance to keep. Use a batch size of at least 2.",
    )
    return shares


def _wide(values: Tensor) -> Tensor:
    """Covariances overflow in half precision."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _pairs(views: int) -> Iterator[tuple[int, int]]:
    return ((i, j) for i in range(_LARGE_VIEWS) for j in range(views) if i != j)


def _global_terms(views: Sequence[Tensor], shares: Shares) -> Tensor:
    shapes = {tuple(view.shape) for view in views}
    require(len(shapes) == 1 and views[0].ndim == 2, f"Views must all be (n, d); got {shapes}.")
    return _terms([shares.gather(_wide(view)) for view in views], list(_pairs(len(views))))


def _terms(views: Sequence[Tensor], pairs: Sequence[tuple[int, int]]) -> Tensor:
    """Invariance, variance and covariance of views (…, B, d), averaged over the leading axes."""
    invariance = torch.stack([(views[i] - views[j]).square().mean() for i, j in pairs]).mean()
    spreads = torch.stack([torch.stack(_Spread.apply(view)) for view in views]).mean(0)
    return torch.cat([invariance[None], spreads])


class _Spread(torch.autograd.Function):
    """The variance and covariance terms of one view (…, B, d).

    Covariances are symmetric, so their gradient takes one product where autograd would make two.
    """

    @staticmethod
    def forward(ctx: Any, view: Tensor) -> tuple[Tensor, Tensor]:
        centered, variances, products = _moments(view)
        ctx.save_for_backward(view, centered, variances, products)
        squares = torch.linalg.vector_norm(products, dim=-1).square().sum()
        off_diagonal = (squares - variances.square().sum()) / variances.numel()
        return (1 - (variances + _LEAST_VARIANCE).sqrt()).relu().mean(), off_diagonal

    @staticmethod
    def backward(ctx: Any, of_variance: Tensor, of_covariance: Tensor) -> Tensor:
        view, *saved = ctx.saved_tensors
        is_differentiated = torch.is_grad_enabled()  # for a second derivative
        centered, variances, products = _moments(view) if is_differentiated else saved
        count, dim = view.shape[-2:]
        deviations = (variances + _LEAST_VARIANCE).sqrt()
        of_features = of_variance * (deviations < 1) / deviations + 4 * of_covariance * variances
        scale = 1 / (variances.numel() * (count - 1) ** 0.5)
        # Its columns have a mean of zero already, so centring adds nothing to the gradient.
        gradient: Tensor = products @ centered if count < dim else centered @ products
        gradient *= 4 * scale * of_covariance
        return gradient.addcmul_(centered, of_features[..., None, :], value=-scale)


def _moments(view: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    count, dim = view.shape[-2:]
    centered = (view - view.mean(-2, keepdim=True)).div_((count - 1) ** 0.5)
    # XᵀX and XXᵀ have the same sum of squares, so the smaller will do.
    products = centered @ centered.mT if count < dim else centered.mT @ centered
    return centered, centered.square().sum(-2), products


def _take(cells: Tensor, places: Tensor) -> Tensor:
    """(matches, B, c), from each image's cells (B, cells, c) and its chosen places (B, matches)."""
    firsts = torch.arange(len(cells), device=cells.device) * cells.shape[1]
    rows = (places.T + firsts).flatten()
    return cells.flatten(0, 1).index_select(0, rows).view(-1, len(cells), cells.shape[2])


@torch.no_grad()
def _closest_matches(source: Tensor, target: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` source cells that lie closest to a target cell, in order, and those targets."""
    distances, nearest = torch.cdist(source, target).min(2)
    kept = distances.argsort(dim=1, stable=True)[:, :count].sort(1).values
    return kept, nearest.gather(1, kept)
