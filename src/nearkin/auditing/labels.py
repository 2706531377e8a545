"""Images with the wrong label, and identities under two labels. Both compare with class means."""

import torch
from torch import Tensor

from nearkin.auditing.findings import Findings
from nearkin.clustering.neighbor_graph import nearest_others, nearest_rows
from nearkin.data.columns import MISSING
from nearkin.kernels.hardware import CPU
from nearkin.kernels.spans import spans
from nearkin.kernels.tiles import sums_by_label, unit_rows
from nearkin.progress import progress

_LEAST_GAP = 0.6  # 0 is a tie, and 1 an image that has nothing in common with its class
_SUPPORTERS, _SUPPORT = 5, 3  # a class may have several looks, so close neighbours can vouch
_CANDIDATE_CLASSES, _LEAST_LIKENESS, _LEAST_MIXING = 3, 0.85, 0.5
_MOST_MIXED = 200  # images of a class that are compared with the other's
_ROWS_PER_TILE = 8192


def find_mislabelled(
    vectors: Tensor, labels: Tensor, neighbors: Tensor, device: torch.device = CPU
) -> Findings:
    """Images, their likelier class, and by how much it is nearer than their own.

    A score of 1 is the usual lead of an image's own class over an unrelated one.
    """
    sums, counts = _class_sums(vectors, labels)
    rows = (torch.cat([counts, counts.new_zeros(1)])[labels] >= 2).nonzero()[:, 0]
    if len(counts) < 2 or not len(rows):
        return Findings.none()
    means = unit_rows(sums)
    mean_of_means = means.sum(0)
    own = torch.empty(len(rows))
    unrelated = torch.empty(len(rows))
    for span in spans(len(rows), _ROWS_PER_TILE):
        tile, its_labels = vectors[rows[span]], labels[rows[span]]
        own[span] = (tile * unit_rows(sums[its_labels] - tile)).sum(1)  # without the image
        unrelated[span] = (tile * (mean_of_means - means[its_labels])).sum(1) / (len(means) - 1)
    with progress("Checking labels", len(vectors)) as advance:
        found = nearest_rows(vectors.to(device), means.to(device), 2, advance)
    cosines, classes = (part.cpu()[rows] for part in found)
    other = (classes[:, :1] == labels[rows, None]).long()
    rival, likelier = (part.gather(1, other)[:, 0] for part in (cosines, classes))
    gaps = (rival - own) / (own.median() - unrelated.median()).clamp_min(1e-6)
    support = (labels[neighbors[rows, :_SUPPORTERS]] == labels[rows, None]).sum(1)
    suspect = (gaps >= _LEAST_GAP) & (support < _SUPPORT)
    return Findings.ranked(rows[suspect], likelier[suspect], gaps[suspect])


def find_same_identity(vectors: Tensor, labels: Tensor, device: torch.device = CPU) -> Findings:
    """Pairs of classes that look alike and whose images mix. One class's halves score about 1."""
    sums, counts = _class_sums(vectors, labels)
    if len(counts) < 2 or not (counts > 1).any():
        return Findings.none()
    # The mean cosine between two images of a class; a lone image gets the usual one.
    within = (sums.square().sum(1) - counts) / (counts * (counts - 1))
    within = torch.where(counts > 1, within, within[counts > 1].median()).clamp_min(1e-6)
    nearest = nearest_others(sums.to(device), min(_CANDIDATE_CLASSES, len(sums) - 1)).cpu()
    first = torch.arange(len(sums))[:, None].expand_as(nearest)
    pairs = (
        torch.stack([first.minimum(nearest), first.maximum(nearest)], -1).view(-1, 2).unique(dim=0)
    )
    scaled = sums / (counts.clamp_min(1) * within.sqrt())[:, None]
    likeness = torch.empty(len(pairs))
    for span in spans(len(pairs), _ROWS_PER_TILE):
        likeness[span] = scaled[pairs[span]].prod(1).sum(1)
    pairs = pairs[likeness >= _LEAST_LIKENESS]

    members = labels.argsort(stable=True)[int((labels == MISSING).sum()) :].split(counts.tolist())
    mixing = torch.tensor(
        [_mixing(*(vectors[members[c][:_MOST_MIXED]] for c in pair)) for pair in pairs.tolist()]
    )
    kept = mixing >= _LEAST_MIXING
    return Findings.ranked(
        pairs[kept, 0], pairs[kept, 1], 2 / (1 + _f_ratio(sums, counts, pairs[kept]))
    )


def _f_ratio(sums: Tensor, counts: Tensor, pairs: Tensor) -> Tensor:
    """The squared distance between two classes' means, over what chance would give one class."""
    scatters = (counts - sums.square().sum(1) / counts.clamp_min(1)).clamp_min(0)
    usual = scatters.sum() / (counts - 1).clamp_min(0).sum()
    sizes = counts[pairs]
    variances = (scatters[pairs].sum(1) + usual) / (sizes.sum(1) - 1)  # `usual` steadies small ones
    first, second = (sums[pairs] / sizes[..., None]).unbind(1)
    return (first - second).square().sum(1) / (variances * (1 / sizes).sum(1)).clamp_min(1e-9)


def _mixing(first: Tensor, second: Tensor) -> float:
    """How often an image's nearest neighbours are in the other class, as a share of chance."""
    total = len(first) + len(second)
    sides = torch.arange(total) < len(first)
    nearest = nearest_others(torch.cat([first, second]), max(1, min(len(first), len(second)) // 2))
    by_chance = 2 * len(first) * len(second) / (total * (total - 1))
    return min(1.0, float((sides[nearest] != sides[:, None]).float().mean()) / by_chance)


def _class_sums(vectors: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    classes = int(labels.max()) + 1
    counts = sums_by_label(torch.ones_like(labels), labels, classes)
    return sums_by_label(vectors, labels, classes), counts
