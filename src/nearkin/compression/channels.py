"""Removing whole channels from between two layers, which makes both smaller and faster."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from nearkin.compression.compensation import Compensation
from nearkin.compression.observing import evaluating

_MULTIPLE = 8  # integer kernels work on blocks of channels


class Link(NamedTuple):
    """Channels that one layer makes, that pass through some norms, and that one layer reads."""

    maker: str
    norms: tuple[str, ...]
    reader: str

    def narrowed(self, model: nn.Module, kept: Tensor) -> dict[str, Tensor]:
        """The tensors that change if only these channels stay, by name."""
        reader = f"{self.reader}.weight"
        tensors = {reader: model.get_parameter(reader).detach()[:, kept]}
        for name in (self.maker, *self.norms):
            state = model.get_submodule(name).state_dict(prefix=f"{name}.")
            tensors |= {key: values[kept] for key, values in state.items() if values.ndim}
        return tensors


@torch.no_grad()
def find_links(model: nn.Module, layers: Mapping[str, Any], batch: Tensor) -> list[Link]:
    """Layers that run one after the other, where a channel that the second ignores can go."""
    order = _running_order(model, layers, batch)
    runs = Counter(order)
    places = [place for place, name in enumerate(order) if name in layers]
    links = []
    for first, second in itertools.pairwise(places):
        link = Link(order[first], tuple(order[first + 1 : second]), order[second])
        maker = layers[link.maker]
        reader = layers[link.reader]
        is_plain = all(
            isinstance(layer, nn.Linear | nn.Conv2d) and getattr(layer, "groups", 1) == 1
            for layer in (maker, reader)
        )
        runs_once = all(runs[name] == 1 for name in order[first : second + 1])
        fits = len(maker.weight) == reader.weight.shape[1] > _MULTIPLE
        if is_plain and runs_once and fits and _can_narrow(model, link, batch):
            links.append(link)
    return links


def _running_order(model: nn.Module, layers: Mapping[str, Any], batch: Tensor) -> list[str]:
    order: list[str] = []
    hooks = [
        (module, lambda *_, name=name: order.append(name))
        for name, module in model.named_modules()
        if name in layers or isinstance(module, _BatchNorm)
    ]
    with evaluating(model, after=hooks):
        model(batch)
    return order


def _can_narrow(model: nn.Module, link: Link, batch: Tensor) -> bool:
    """Tried on the model itself, which shows any residual sum, attention or other reader."""
    name = f"{link.reader}.weight"
    ignoring = model.get_parameter(name).clone()
    ignoring[:, ::2] = 0
    with evaluating(model):
        try:
            narrowed = link.narrowed(model, torch.arange(1, ignoring.shape[1], 2))
            found = torch.func.functional_call(model, narrowed, batch)
        except (AssertionError, IndexError, RuntimeError, ValueError):
            return False
        expected = torch.func.functional_call(model, {name: ignoring}, batch)
    return found.shape == expected.shape and bool((found - expected).norm() <= 1e-3 * found.norm())


@torch.no_grad()
def remove_channels(
    model: nn.Module, links: Iterable[Link], share: float, moments: Mapping[str, Tensor] | None
) -> None:
    """Remove the channels that add least to each reader's output, and let the others make up.

    Without the readers' `moments` the last ones go, which gives a checkpoint's shapes.
    """
    for link in reversed(list(links)):  # a reader may make the channels of the next link
        weight = model.get_parameter(f"{link.reader}.weight")
        width = weight.shape[1]
        count = min(width, _MULTIPLE * max(1, round((1 - share) * width / _MULTIPLE)))
        kept = torch.arange(count)
        if moments is not None:
            kept = _keep_strongest(weight, moments[link.reader], count)
        assign(model, link.narrowed(model, kept))


def assign(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Like `load_state_dict`, for tensors that may be narrower. Each keeps its memory layout."""
    for name, old in model.state_dict(keep_vars=True).items():
        if name in tensors:
            corner = old[tuple(map(slice, tensors[name].shape))]
            old.data = torch.empty_like(corner).copy_(tensors[name].detach())


def _keep_strongest(weight: Tensor, moments: Tensor, count: int) -> Tensor:
    strengths = moments.diagonal(dim1=1, dim2=2).reshape(weight.shape[1:])
    energies = (weight.square() * strengths).transpose(0, 1).flatten(1).sum(1)
    kept = energies.topk(count).indices.sort().values
    mask = torch.zeros_like(weight, dtype=torch.bool).index_fill_(1, kept, True)
    weight.copy_(Compensation.of(moments, 1, mask).pruned(weight, mask))
    return kept


def widened(narrow: Mapping[str, Tensor], like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A state dictionary with zeros for the removed channels, for the original architecture."""
    wide = {name: torch.zeros_like(like[name]) for name in narrow}
    for name, values in narrow.items():
        wide[name][tuple(map(slice, values.shape))] = values
    return wide
