"""A user's own `nn.Module` as a backbone."""

import copy
from typing import Any, Self

from torch import Tensor, nn

from nearkin.errors import InputError, require
from nearkin.models.backbones.base import Backbone, Preprocessing

MODULE_PREFIX = "module:"


def name_of_module(module: nn.Module) -> str:
    return MODULE_PREFIX + type(module).__name__


class ModuleBackbone(Backbone):
    """The module returns features (batch, width), a map (batch, c, h, w) or tokens (batch, n, c).

    A model file holds its weights and no code, so whoever opens one brings the module again.
    """

    def __init__(self, name: str, module: nn.Module | None) -> None:
        kind = name.removeprefix(MODULE_PREFIX)
        if module is None:
            raise InputError(
                f"This model's backbone is your own {kind}, whose code nearkin does not store. In "
                f"Python, pass one as `backbone`, as in nearkin.load(path, backbone={kind}(…)). "
                "nearkin.export turns that model into an ONNX file that opens alone."
            )
        require(
            isinstance(module, nn.Module),
            f"backbone must be a torch.nn.Module; got {type(module).__name__}.",
        )
        self.name = name
        self._module = module
        if record := getattr(module, "pretrained_cfg", None):  # timm's modules carry their own
            size = tuple(record["input_size"][1:])
            is_size_fixed = record.get("fixed_input_size", False)
            self.preprocessing = Preprocessing(record["mean"], record["std"], size, is_size_fixed)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # the user's module never changes, so copies of a model share it

    def build(self, size: tuple[int, int], pretrained: bool) -> nn.Module:
        return copy.deepcopy(self._module).cpu()

    def pooled(self, network: nn.Module, images: Tensor) -> Tensor:
        output = self._run(network, images)
        if output.ndim == 4:
            return output.mean((2, 3))
        return output.mean(1) if output.ndim == 3 else output

    def feature_maps(
        self, network: nn.Module, images: Tensor, stages: int
    ) -> tuple[list[Tensor], Tensor]:
        output = self._run(network, images)
        require(output.ndim == 4, f"{self.name} returns no feature map")
        require(stages == 1, f"{self.name} has one stage")
        return [output], output

    def _run(self, network: nn.Module, images: Tensor) -> Tensor:
        output = network(images)
        if not isinstance(output, Tensor) or not 2 <= output.ndim <= 4:
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise InputError(f"backbone must return one tensor of 2 to 4 axes; got {found}")
        return output
