"""Building a segment from the database, in one pass over its vectors."""

import math
import secrets
import tempfile
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from nearkin.clustering.inverted import Floats, Lists
from nearkin.galleries.local.index import codes
from nearkin.galleries.local.index.cells import chunks_of, find_cells
from nearkin.galleries.local.index.codes import Rows
from nearkin.galleries.local.index.segment import Header, write_segment
from nearkin.galleries.local.index.source import Source
from nearkin.progress import progress

_STRETCHES, _IDS_PER_STRETCH = 128, 32  # sampled for the mean
_LEAST_AVERAGED = 500  # the mean is never erased, so it must tell nothing of any one image


def build_segment(file: IO[bytes], source: Source, start: int, scratch: Path | None) -> None:
    """Of the ids from `start` on. The codes wait in a nameless file in the folder `scratch`."""
    mean = _sampled_mean(source, start)
    with tempfile.TemporaryFile(dir=scratch) as waiting:
        rows, spread = _encode_all(waiting, source, start, mean)
        cells = find_cells(rows, mean, spread)
        order, starts = Lists.of(cells.labels, len(cells.centers))
        row_of_id = np.full(source.next_id - start, -1, np.int32)
        row_of_id[rows["id"][order]] = np.arange(len(rows))
        header = Header(
            version=source.version,
            start=start,
            stop=source.next_id,
            key=secrets.randbits(64) | 1,
            mean=mean.tolist(),
            spread=spread,
            starts=starts.tolist(),
            probes=cells.probes,
            usual_cosine=cells.usual_cosine,
        )
        blocks = map(codes.paged, chain([cells.centers], chunks_of(rows, order)))
        write_segment(file, header, blocks, row_of_id)


def _sampled_mean(source: Source, start: int) -> Floats:
    step = max(_IDS_PER_STRETCH, (source.next_id - start) // _STRETCHES)
    sample = [
        vectors
        for first in range(start, source.next_id, step)
        for _, vectors in source.vectors_between(first, first + _IDS_PER_STRETCH)
    ]
    if sum(map(len, sample)) < _LEAST_AVERAGED:
        return np.zeros(source.dim, np.float32)
    mean: Floats = np.concatenate(sample).mean(0)
    return mean


def _encode_all(file: IO[bytes], source: Source, start: int, mean: Floats) -> tuple[Rows, float]:
    """The rows by rising id, mapped from the file, and their typical distance from the mean."""
    count, squares = 0, 0.0
    with progress("Reading vectors", source.next_id - start) as advance:
        for ids, vectors in source.vectors_between(start, source.next_id):
            differences = vectors - mean
            file.write(codes.encode(differences, ids - start, differences @ mean).tobytes())
            count += len(ids)
            squares += float(np.vdot(differences, differences))
            advance(len(ids))
    file.flush()
    kind = codes.row_type(source.dim)
    if not count:
        return np.empty(0, kind), 0.0
    return np.asarray(np.memmap(file, kind, "r", shape=count)), math.sqrt(squares / count)
