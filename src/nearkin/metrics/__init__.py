"""Measures of how well embeddings find the same thing again."""
