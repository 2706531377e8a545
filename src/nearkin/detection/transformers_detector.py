"""An object detector that transformers published, such as DETR. Its classes are ignored."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from nearkin.data.images.resizing import Pixels
from nearkin.data.transforms.augment import as_float
from nearkin.detection.detections import Boxes, Scores
from nearkin.detection.detector import Detector
from nearkin.detection.exporting import trace_detector
from nearkin.detection.framing import Framing
from nearkin.detection.onnx_detector import described
from nearkin.distributed.group import choose_device
from nearkin.errors import InputError, needs_extra, require
from nearkin.models.backbones.repositories import Repository, explaining_failures
from nearkin.models.kinds import not_a_detector
from nearkin.progress import errors_only

_THRESHOLD = 0.5  # as in transformers' own pipeline
_ANY_ZOOM = 1000.0


class TransformersDetector(Detector):
    """`name` is a folder, or OWNER/NAME with an optional @REVISION."""

    def __init__(self, name: str, is_local: bool, device: str) -> None:
        model, processor = _load(Repository(name, is_local))
        self.framing = _framing(name, dict(processor.size))
        self.threshold = _THRESHOLD
        self._name = name
        self._device = choose_device(device)
        self._proposals = _Proposals(model, processor).to(self._device).eval()

    @torch.no_grad()
    def propose(self, pixels: Pixels) -> tuple[Boxes, Scores]:
        boxes, scores = self._proposals(torch.tensor(pixels[None], device=self._device))
        return boxes[0].cpu().numpy(), scores[0].cpu().numpy()

    def onnx_content(self) -> bytes:
        graph = trace_detector(self._proposals, self.framing, self._name)
        return described(graph, self.framing, self.threshold)


class _Proposals(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model = model
        mean, std = processor.image_mean, processor.image_std
        for name, values, neutral in (("mean", mean, 0.0), ("std", std, 1.0)):
            used = torch.tensor(values if processor.do_normalize else neutral)
            self.register_buffer(name, used.view(-1, 1, 1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(pixel_values=(as_float(images) - self.mean) / self.std)
        logits = output.logits  # (1, queries, classes), and in DETR one more for "no object"
        has_no_object = logits.shape[2] > self.model.config.num_labels
        chances = logits.softmax(2)[..., :-1] if has_no_object else logits.sigmoid()
        _, height, width, _ = images.shape
        x, y, across, down = output.pred_boxes.unbind(2)  # centre and size, as shares
        sides = (x - across / 2) * width, (y - down / 2) * height, across * width, down * height
        return torch.stack(sides, dim=2), chances.amax(2)


def _load(repository: Repository) -> tuple[Any, Any]:
    """The model, and its image processor. No code is read from the repository."""
    name = repository.place
    kinds = repository.read_config().get("architectures") or []
    require(any(kind.endswith("ForObjectDetection") for kind in kinds), not_a_detector(name))
    try:
        import transformers
    except ImportError as error:
        raise InputError(needs_extra(f"The detector {name}", "transformers")) from error
    place: dict[str, Any] = {"revision": repository.revision, "trust_remote_code": False}
    with explaining_failures(repository, advice=""), errors_only("transformers"):
        model = transformers.AutoModelForObjectDetection.from_pretrained(
            repository.location, dtype=torch.float32, **place
        )
        processor = transformers.AutoImageProcessor.from_pretrained(repository.location, **place)
    return model, processor


def _framing(name: str, size: Mapping[str, int | None]) -> Framing:
    """What the model's image processor would do."""
    if (height := size.get("height")) and (width := size.get("width")):
        return Framing(height * width, size=(height, width), tile=max(height, width))
    shorter = size.get("shortest_edge") or size.get("max_height") or size.get("longest_edge")
    if not shorter:
        raise InputError(f"{name} does not say what size of image it takes. Choose another.")
    longer = size.get("longest_edge") or size.get("max_width") or 2 * shorter
    return Framing(shorter * longer, _ANY_ZOOM, tile=longer, most_sides=(shorter, longer))
