"""Measuring how well vectors find the same thing again, with the work split among the ranks."""
