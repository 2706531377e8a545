"""Pruning, weight clustering and int8 training, for any module's convolutions and linear layers."""
