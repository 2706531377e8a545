"""Finding a model's compressible layers, and turning them back into plain ones."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from nearkin.compression.weights import CompressedWeight
from nearkin.errors import did_you_mean, require

Names = str | Iterable[str]

_KINDS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear)


class Layer(NamedTuple):
    """A layer whose `weight` comes from `latent` through `compression`."""

    module: Any
    latent: Tensor
    compression: CompressedWeight

    @property
    def weight(self) -> Tensor:
        with torch.no_grad():
            weight: Tensor = self.compression(self.latent)
        return weight.detach()

    @property
    def groups(self) -> int:
        return getattr(self.module, "groups", 1)

    def bake(self) -> None:
        """Make the latent weight what the layer now computes with."""
        self.latent.detach().copy_(self.weight)


def choose_layers(model: nn.Module, skip: Names = ()) -> dict[str, nn.Module]:
    """The convolutions and linear layers, less those named in `skip`, by a pattern or a parent."""
    layers = {name: module for name, module in model.named_modules() if isinstance(module, _KINDS)}
    left_out: set[str] = set()
    for pattern in [skip] if isinstance(skip, str) else skip:
        found = {n for n in layers if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
        require(found, f"No layer to skip is called {pattern}.{did_you_mean(pattern, layers)}")
        left_out |= found
    require(len(left_out) < len(layers), "No convolution or linear layer is left to compress.")
    return {name: module for name, module in layers.items() if name not in left_out}


def prepare_layers(model: nn.Module, skip: Names = ()) -> dict[str, Layer]:
    """The chosen layers, parametrised. That alone changes no weight."""
    chosen, known = choose_layers(model, skip), compressed_layers(model)
    for name in chosen.keys() - known.keys():
        module = chosen[name]
        require(
            not parametrize.is_parametrized(module, "weight"),
            f"The weight of {name} is already parametrised. Remove that, or skip the layer.",
        )
        parametrize.register_parametrization(module, "weight", CompressedWeight())
        module.register_load_state_dict_pre_hook(_adopt_shapes)
    return {name: layer for name, layer in compressed_layers(model).items() if name in chosen}


def compressed_layers(model: nn.Module) -> dict[str, Layer]:
    """The layers that some step has prepared."""
    layers = {name: _as_layer(module) for name, module in model.named_modules()}
    return {name: layer for name, layer in layers.items() if layer is not None}


def plain_state_dict(model: nn.Module) -> dict[str, Tensor]:
    """The compressed weights under their ordinary names, to load into an uncompressed model."""
    state = dict(model.state_dict())
    for name, layer in compressed_layers(model).items():
        prefix = f"{name}." if name else ""
        added = (f"{prefix}parametrizations.weight.", f"{prefix}input_range.")
        state = {key: value for key, value in state.items() if not key.startswith(added)}
        state[f"{prefix}weight"] = layer.weight
    return state


def make_plain(model: nn.Module) -> None:
    """Turn the layers of a copy back into ordinary ones, which hold the compressed weights."""
    for layer in compressed_layers(model).values():
        module, weight = layer.module, layer.weight
        # `remove_parametrizations` would also break the original, which shares the layer's class.
        module.__class__ = parametrize.type_before_parametrizations(module)
        del module.parametrizations
        module.weight = nn.Parameter(weight)
        if hasattr(module, "input_range"):
            module.input_range = nn.Identity()


def _as_layer(module: Any) -> Layer | None:
    if not parametrize.is_parametrized(module, "weight"):
        return None
    chain = module.parametrizations.weight
    return (
        Layer(module, chain.original, chain[0]) if isinstance(chain[0], CompressedWeight) else None
    )


def _adopt_shapes(module: nn.Module, saved: Mapping[str, Any], prefix: str, *_: Any) -> None:
    layer, prefix = _as_layer(module), f"{prefix}parametrizations.weight.0."
    if layer is not None and f"{prefix}_extra_state" in saved:
        layer.compression.adopt_shapes(saved, prefix, layer.latent.device)
