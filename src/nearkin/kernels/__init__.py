"""Tiled arithmetic on tables of vectors that are too large to compare with at once."""
