"""peft's layers, for networks that read a layer's weight and never call the layer.

SwinV2, EVA-02 and BEiT do so in their attention. peft would give them the frozen weight, and the
update would never train. Importing this needs peft.
"""

from typing import Any

from peft.tuners import lora
from torch import Tensor, nn


class _UpdatedWeight:
    @property
    def weight(self: Any) -> Tensor:
        weight: Tensor = self.base_layer.weight + self.get_delta_weight("default")
        return weight


class _Linear(_UpdatedWeight, lora.Linear):
    pass


class _Conv2d(_UpdatedWeight, lora.Conv2d):
    pass


def include_updates_in_weights(network: nn.Module) -> None:
    kinds: dict[type, type] = {lora.Linear: _Linear, lora.Conv2d: _Conv2d}
    for layer in network.modules():
        layer.__class__ = kinds.get(type(layer), type(layer))
