"""Losses that work in any PyTorch loop, on any number of processes."""
