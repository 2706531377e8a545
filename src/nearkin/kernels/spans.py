"""Cutting a count into consecutive pieces. It needs no PyTorch."""

from collections.abc import Iterator


def spans(total: int, length: int) -> Iterator[slice]:
    """Consecutive slices of at most `length` that cover `range(total)`."""
    for start in range(0, total, length):
        yield slice(start, min(start + length, total))
