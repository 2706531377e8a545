"""Batch samplers that are functions of a seed and a position."""
