"""C kernels for CPUs, compiled at first use. Only `kernels.dispatch` decides when they run."""
