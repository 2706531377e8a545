"""A stand-in for a CUDA device, for machines without one.

Its tensors say "cuda" and compute on the CPU. They refuse what CUDA and NCCL refuse, and note each
time that the host would wait for a real card. `install` cannot be undone, so it needs a process of
its own. It shows nothing about speed, memory, or the Triton kernels.
"""

from stand_in.patches import install, why_unavailable
from stand_in.rules import record

__all__ = ["install", "record", "why_unavailable"]
