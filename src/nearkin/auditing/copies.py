"""Exact and near copies. Embeddings propose them, and thumbnails decide.

Embeddings alone cannot: a good model puts two photos of one thing as close as a photo and its copy.
"""

import hashlib

import torch
import torch.nn.functional as F
from torch import Tensor

from nearkin.auditing.findings import Findings
from nearkin.clustering.neighbor_graph import nearest_rows
from nearkin.kernels.spans import spans
from nearkin.progress import progress

CANDIDATES = 10

_SIDE = 24
_LEAST_LIKENESS = 0.85
_LEAST_CONTRAST = 8.0  # of 255, so that noise on a blank image counts for little
_ROWS_PER_TILE = 16  # with their candidates, these fit in a CPU cache


def thumbnails(images: Tensor) -> Tensor:
    """From float images (n, 3, height, width) to rows of a few values from 0 to 255."""
    small = F.interpolate(images, (_SIDE, _SIDE), mode="bilinear", antialias=True)
    return (small * 255).round().flatten(1)


def likeness(first: Tensor, second: Tensor) -> Tensor:
    """1 − the thumbnails' difference as a share of their contrast, along the last axis."""
    first, second = first.float(), second.float()
    middle = (first + second) / 2
    contrast = _size(middle - middle.mean(-1, keepdim=True)).clamp_min(_LEAST_CONTRAST)
    return 1 - _size(first - second) / contrast


def _size(values: Tensor) -> Tensor:
    return values.square().mean(-1).sqrt()


def find_duplicates(small: Tensor, neighbors: Tensor, precedence: Tensor) -> Findings:
    """Each copy and its original: the image that `precedence` (lowest first) prefers.

    An original is never itself a copy, so a chain of small changes does not join its two ends.
    """
    order = precedence.argsort(stable=True).tolist()
    first_with: dict[bytes, int] = {}
    candidates: dict[int, set[int]] = {}
    for row in order:  # exact copies can outnumber anyone's neighbours
        twin = first_with.setdefault(
            hashlib.blake2b(small[row].numpy().data, digest_size=16).digest(), row
        )
        if twin != row:
            candidates[row] = {twin}
    rows, columns = (_likeness_of(small, small, neighbors) >= _LEAST_LIKENESS).nonzero().T
    for row, other in zip(rows.tolist(), neighbors[rows, columns].tolist(), strict=True):
        candidates.setdefault(row, set()).add(other)
        candidates.setdefault(other, set()).add(row)

    originals: dict[int, int] = {}  # an original's is itself
    for row in order:
        originals[row] = row
        if earlier := sorted({originals[c] for c in candidates.get(row, ()) if c in originals}):
            score, best = likeness(small[row], small[earlier]).max(0)
            if score >= _LEAST_LIKENESS:
                originals[row] = earlier[int(best)]
    if not (pairs := [pair for pair in originals.items() if pair[0] != pair[1]]):
        return Findings.none()
    copies, sources = torch.tensor(pairs).T
    return Findings.ranked(
        copies, sources, _likeness_of(small, small, sources[:, None], copies)[:, 0]
    )


def find_leaks(
    vectors: Tensor, small: Tensor, other_vectors: Tensor, other_small: Tensor
) -> Findings:
    """Each image that has a copy in another set, and the closest such copy."""
    with progress("Looking for leaks", len(vectors)) as advance:
        nearest = nearest_rows(vectors, other_vectors, CANDIDATES, advance)[1].cpu()
    scores, best = _likeness_of(small, other_small, nearest).max(1)
    rows = (scores >= _LEAST_LIKENESS).nonzero()[:, 0]
    return Findings.ranked(rows, nearest[rows, best[rows]], scores[rows])


def _likeness_of(
    small: Tensor, other: Tensor, candidates: Tensor, rows: Tensor | None = None
) -> Tensor:
    """Of each image, or of those in `rows`, to its row of candidates."""
    rows = torch.arange(len(small)) if rows is None else rows
    # A list of small results, allocated between the tiles, would stop their memory being reused.
    scores = torch.empty(candidates.shape)
    for span in spans(len(rows), _ROWS_PER_TILE):
        scores[span] = likeness(small[rows[span], None], other[candidates[span]])
    return scores
