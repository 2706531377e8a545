"""The description from which a model is built, and its images are prepared."""

from dataclasses import dataclass

from nearkin.data.images.resizing import Size


@dataclass(frozen=True)
class ModelSpec:
    """Everything that defines a model, apart from its weights.

    Attributes:
        resize: the rule that brings an image to `size`.
        pooling: "backbone" for the backbone's own, "avg", "gem", or "tokens" for a vision
            transformer's class token and mean patch.
        stages: how many of the backbone's last stages are pooled and joined.
        neck: "linear" (batch norm, projection to `dim`, batch norm), "bn" (BNNeck) or "none".
        dim: None for the width of the pooled features.
        description: of a published backbone, as JSON, so that it is built without its repository.
        mirror: whether an embedding joins those of the image and of its mirror image.
    """

    backbone: str
    size: Size
    resize: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    pooling: str = "backbone"
    stages: int = 1
    last_stride: int = 2
    neck: str = "none"
    dim: int | None = None
    description: str | None = None
    mirror: bool = False
