"""Triton kernels. Only `kernels.dispatch` decides when they run, and importing one needs Triton.

Row offsets are 64-bit throughout: ten million rows of 512 exceed 2³¹ values.
"""
