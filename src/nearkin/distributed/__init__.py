"""Ranks, row ranges and collectives. One process is simply a world of size 1."""
