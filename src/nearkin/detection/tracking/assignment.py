"""Pairing rows with columns at the least total cost. SciPy is too large for answering to need."""

import numpy as np
from numpy.typing import NDArray


def cheapest_pairs(costs: NDArray[np.floating], most: float) -> list[tuple[int, int]]:
    """Each row and column is in one pair at most. A row without a pair costs `most`."""
    is_allowed = costs < most
    rows, columns = np.flatnonzero(is_allowed.any(1)), np.flatnonzero(is_allowed.any(0))
    alone = np.where(np.eye(len(rows), dtype=bool), most, np.inf)
    allowed = np.where(is_allowed, costs, np.inf)[np.ix_(rows, columns)]
    owners = _owners(np.hstack([allowed, alone]))[: len(columns)]
    is_paired = owners >= 0
    return list(zip(rows[owners[is_paired]].tolist(), columns[is_paired].tolist(), strict=True))


def _owners(costs: NDArray[np.floating]) -> NDArray[np.intp]:
    """Each column's row, or −1, by the Hungarian method: a shortest augmenting path a row."""
    count = costs.shape[1]
    owners = np.full(count, -1)
    row_prices, column_prices = np.zeros(len(costs)), np.zeros(count)
    for first in range(len(costs)):
        distances = np.full(count, np.inf)
        came_from = np.full(count, -1)  # the column before, on the path from `first`
        is_reached = np.zeros(count, bool)
        row, column, distance = first, -1, 0.0
        while row >= 0:
            through = distance + costs[row] - row_prices[row] - column_prices
            is_shorter = ~is_reached & (through < distances)
            distances[is_shorter], came_from[is_shorter] = through[is_shorter], column
            column = int(np.where(is_reached, np.inf, distances).argmin())
            row, distance = owners[column], distances[column]
            is_reached[column] = row >= 0
        savings = distance - distances[is_reached]
        row_prices[first] += distance
        row_prices[owners[is_reached]] += savings
        column_prices[is_reached] -= savings
        while column >= 0:
            before = came_from[column]
            owners[column], column = (owners[before] if before >= 0 else first), before
    return owners
