"""Signs that training without labels is going wrong."""

import torch
from torch import Tensor, nn

from nearkin.clustering.neighbor_graph import nearest_others
from nearkin.metrics.health import effective_rank, shared_neighbors
from nearkin.progress import log

_NEIGHBORS = 10
_COLLAPSED_RANK = 0.25  # as a share of the starting model's
_COLLAPSED_CLUSTER = 0.5  # the share of all images in one of ten or more clusters


class CollapseMonitor(nn.Module):
    """Compares the features of a fixed sample with what they were when it first saw them."""

    first_rank: Tensor
    first_neighbors: Tensor

    def __init__(self, images: int) -> None:
        super().__init__()
        shape = images, min(_NEIGHBORS, images - 1)
        self.register_buffer("first_rank", torch.tensor(-1.0))
        self.register_buffer("first_neighbors", torch.zeros(shape, dtype=torch.int64))

    def forward(self, features: Tensor) -> dict[str, float]:
        rank = effective_rank(features)
        neighbors = nearest_others(features - features.mean(0), self.first_neighbors.shape[1])
        if self.first_rank < 0:
            self.first_rank.fill_(rank)
            self.first_neighbors.copy_(neighbors)
        collapsed = rank < _COLLAPSED_RANK * float(self.first_rank) or rank == 0
        if collapsed:
            log.warning(
                f"The embeddings have collapsed: their effective rank is {rank:.1f}, and was "
                f"{float(self.first_rank):.1f} at the start. Start again with a lower --lr."
            )
        return {
            "effective_rank": rank,
            "neighbors_kept": shared_neighbors(self.first_neighbors.cpu(), neighbors),
            "collapsed": collapsed,
        }


def announce_clusters(number: int, metrics: dict[str, float]) -> dict[str, float]:
    """Log what `describe_labels` found in a round, and add whether the clusters have collapsed."""
    agreement = metrics.get("agreement")
    log.info(
        f"Round {number + 1}: {metrics['clusters']:,} classes with a median of "
        f"{metrics['median_size']:g} images; {metrics['unassigned_share']:.0%} of images in none"
        f"{'' if agreement is None else f'; agreement with the last round {agreement:.2f}'}."
    )
    collapsed = metrics["largest_share"] > _COLLAPSED_CLUSTER and metrics["clusters"] >= 10
    if collapsed:
        log.warning(
            f"The clusters have collapsed: one holds {metrics['largest_share']:.0%} of the images. "
            "Look for duplicates with `nearkin audit`, or start again with a lower --lr."
        )
    return {**metrics, "collapsed": collapsed}
