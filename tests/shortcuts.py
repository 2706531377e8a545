"""Work at the end of every run that few tests look at, and that outlasts most of their runs.

Shared runs, other processes and the tests that use a browser still do all of it.
"""

import os

from nearkin.exporting import timing
from nearkin.pages import charts


def take(monkeypatch):
    monkeypatch.setattr(charts, "_as_url", lambda axes: "data:,")  # they are plotted, not drawn
    monkeypatch.setattr(charts, "_on_a_plane", lambda points: points[:, :2])
    monkeypatch.setattr(timing, "_SECONDS_A_TURN", 0.02)
    monkeypatch.setattr(os, "fsync", os.fstat)
