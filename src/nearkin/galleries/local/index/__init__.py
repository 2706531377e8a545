"""The nearest vectors of a gallery, from a checked cache beside its database.

Up to 20,000 vectors are searched exactly, in memory. More are written to segments as int8 codes,
grouped into k-means cells. A query scans a few cells, and its best rows are scored exactly from the
database. Losing or damaging a segment costs time, never an answer.
"""

from nearkin.galleries.local.index.cell_index import CellIndex
from nearkin.galleries.local.index.filters import Allowed
from nearkin.galleries.local.index.source import Source, Version

__all__ = ["Allowed", "CellIndex", "Source", "Version"]
