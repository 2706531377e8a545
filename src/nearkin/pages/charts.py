"""Charts as SVG data URLs. None holds a user's text, which matplotlib would read as markup."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.pages.rendering import data_url

_BLUE, _GREEN, _RED, _GREY = "#2563c9", "#1a8a4a", "#cc3a2f", "#c5ccd4"
_FEWEST_TO_MAP, _COLOURED_GROUPS = 8, 18


def line_chart(series: Mapping[str, tuple[Sequence[float], Sequence[float]]]) -> str:
    """Named lines over training steps."""
    axes = _axes()
    axes.set_prop_cycle(color=[_BLUE, "#e08a00", _GREEN])
    for name, (steps, values) in series.items():
        axes.plot(steps, values, label=name, marker="o" if len(steps) < 20 else None, markersize=3)
    axes.set_xlabel("step")
    axes.locator_params(axis="x", integer=True, nbins=6)
    axes.legend(frameon=False)
    return _as_url(axes)


def score_chart(histograms: Sequence[Sequence[int]], threshold: float | None) -> str:
    """Genuine and impostor cosines from −1 to 1, each scaled to its own total."""
    genuine, impostor = histograms
    axes, edges = _axes(), np.linspace(-1, 1, len(genuine) + 1)
    for name, counts, colour in (("different", impostor, _RED), ("same", genuine, _GREEN)):
        shares = np.divide(counts, max(1, sum(counts)))
        axes.stairs(shares, edges, fill=True, alpha=0.55, color=colour, label=name)
    if threshold is not None:
        axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    axes.set(xlabel="cosine", yticks=[], xlim=(edges[np.add(genuine, impostor).nonzero()[0][0]], 1))
    axes.spines["left"].set_visible(False)
    axes.legend(frameon=False)
    return _as_url(axes)


def tradeoff_chart(points: Sequence[tuple[float, float, Sequence[float]]], label: str) -> str:
    """Numbered models, each a cost, its Recall@1 and that figure's interval."""
    axes = _axes()
    for number, (cost, recall, interval) in enumerate(points, 1):
        axes.vlines(cost, *np.multiply(100, interval), color=_GREY)
        axes.plot(cost, 100 * recall, "o", color=_BLUE)
        axes.annotate(number, (cost, 100 * recall), xytext=(5, 3), textcoords="offset points")
    axes.set(xlabel=label, ylabel="Recall@1, %", xlim=(0, 1.1 * max(p[0] for p in points)))
    return _as_url(axes)


def map_chart(points: Sequence[Sequence[float]], groups: Sequence[int]) -> str | None:
    """t-SNE of some vectors, with the first groups coloured; None if there is nothing to see."""
    from matplotlib import colormaps

    if len(np.unique(points, axis=0)) < _FEWEST_TO_MAP:
        return None
    places = _on_a_plane(np.array(points))
    palette = [colormaps["tab20"](n) for n in (*range(0, 20, 2), *range(1, 20, 2)) if n // 2 != 7]
    axes = _axes()
    colours = [palette[g] if 0 <= g < _COLOURED_GROUPS else _GREY for g in groups]
    axes.scatter(*places.T, c=colours, s=9, linewidths=0)
    axes.set_axis_off()
    return _as_url(axes)


def _on_a_plane(points: NDArray[Any]) -> Any:
    from sklearn.manifold import TSNE

    tsne = TSNE(perplexity=min(20, len(points) / 4), max_iter=400, init="random", random_state=0)
    return tsne.fit_transform(points)


def _axes() -> Any:
    from matplotlib.figure import Figure  # slow to import, and only a report needs it

    axes = Figure(figsize=(4.4, 2.8)).add_axes((0.14, 0.17, 0.81, 0.8))
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _as_url(axes: Any) -> str:
    axes.figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_url("image/svg+xml", buffer.getvalue())
