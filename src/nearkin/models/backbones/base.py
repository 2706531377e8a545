"""What nearkin needs from a network that turns images into features."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from nearkin.errors import InputError
from nearkin.progress import log


class Preprocessing(NamedTuple):
    """The images that a backbone was trained on. The defaults are ImageNet's."""

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    size: tuple[int, int] = (224, 224)
    is_size_fixed: bool = False  # whether a network takes only the size that it was built for


class Tokens(NamedTuple):
    """What a vision transformer holds after one of its blocks."""

    class_token: Tensor  # (batch, channels)
    patches: Tensor  # (batch, channels, rows, columns)


class Backbone(Protocol):
    """Builds one kind of network, and runs it. It holds no weights that train.

    A subclass gives `build`, and more if its networks offer more than pooled features.

    Attributes:
        name: what a model file stores. `find_backbone` gives the backbone again from it, offline.
        description: what else that takes, as plain JSON values, if the name is not enough.
        patch_size: of a vision transformer that can be built for any number of patches.
        prefers_channels_last: that layout is faster, but a network that calls `view` fails in it.
    """

    name: str
    description: dict[str, Any] | None = None
    patch_size: int | None = None
    has_class_token: bool = False
    preprocessing: Preprocessing = Preprocessing()
    prefers_channels_last: bool = False

    def build(self, size: tuple[int, int], pretrained: bool) -> nn.Module:
        """A new network for images of (height, width), without a classifier."""

    def pooled(self, network: nn.Module, images: Tensor) -> Tensor:
        """The network's own summary of each normalised image, (batch, width)."""
        features: Tensor = network(images)
        return features

    def count_stages(self) -> int:
        """How many resolutions it offers feature maps at."""
        return 1

    def feature_maps(
        self, network: nn.Module, images: Tensor, stages: int
    ) -> tuple[list[Tensor], Tensor]:
        """The last stages' maps (batch, channels, rows, columns), and the input of `pool`."""
        raise InputError(f"{self.name} offers no feature map")

    def pool(self, network: nn.Module, last: Tensor) -> Tensor:
        """What `pooled` gives, from the second result of `feature_maps`."""
        return last.mean((2, 3))

    def tokens(self, network: nn.Module, images: Tensor, stages: int) -> list[Tokens]:
        """After each of `spaced_blocks`, if it `has_class_token`."""
        raise InputError(f"{self.name} has no class token")

    def layers(self, network: nn.Module) -> list[list[str]]:
        """The names of its parameters, grouped into layers from the input to the output."""
        by_child: dict[str, list[str]] = {}
        for name, _ in network.named_parameters():
            by_child.setdefault(name.partition(".")[0], []).append(name)
        return list(by_child.values())

    def check_maps(self, network: nn.Module, images: Tensor) -> None:
        """Raise `InputError` if `feature_maps` and `tokens` would misread this network."""
        return

    def current_names(self, network: nn.Module, saved: Collection[str]) -> dict[str, str]:
        """What the network now calls each tensor that it was saved with, if it still needs it."""
        return {name: name for name in saved}

    def remove_last_stride(self, network: nn.Module) -> None:
        """Keep the last stage at the resolution of the one before."""
        raise InputError("--last-stride 1 needs a CNN with stages, such as a ResNet.")


def spaced_blocks(depth: int, stages: int) -> list[int]:
    """The last block, and earlier ones at steps of a quarter of the depth. Neighbours are alike.

    A very shallow network gives all that it has.
    """
    blocks = range(depth - 1, -1, -max(1, depth // 4))
    return sorted(blocks[:stages])


def description_of(backbone: Backbone) -> str | None:
    """In the form that a model's spec holds."""
    description = backbone.description
    return None if description is None else json.dumps(description, sort_keys=True)


def fit_to_patches(size: tuple[int, int], patch_size: int | None) -> tuple[int, int]:
    """The nearest size that whole patches cover."""
    if patch_size is None:
        return size
    height, width = (patch_size * max(1, round(side / patch_size)) for side in size)
    if (height, width) != size:
        log.info(f"Changed the size to {height}x{width}, to fit patches of {patch_size} pixels.")
    return height, width
