"""Optimisers for tables of rows, schedules, and gradient handling across ranks."""
