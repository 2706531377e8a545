"""From a PyTorch detector to the graph that `OnnxDetector` runs."""

import copy

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nearkin.data.transforms.augment import as_float
from nearkin.detection.framing import Framing
from nearkin.detection.onnx_detector import OUTPUTS
from nearkin.exporting.tracing import traced_graph
from nearkin.models.detector import DetectorNetwork
from nearkin.models.onnx_format import INPUT
from nearkin.progress import log

_EXAMPLE_SIZE = (320, 448)


class Proposals(nn.Module):
    """From uint8 images (1, height, width, 3) to boxes (1, cells, 4) and scores (1, cells)."""

    def __init__(self, network: DetectorNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, corners = self.network(as_float(images))
        is_peak = logits == F.max_pool2d(logits[:, None], 3, stride=1, padding=1)[:, 0]
        starts, ends = corners.flatten(1, 2).chunk(2, dim=2)
        return torch.cat([starts, ends - starts], dim=2), (logits.sigmoid() * is_peak).flatten(1)


@torch.no_grad()
def trace_detector(proposals: nn.Module, framing: Framing, name: str) -> onnx.ModelProto:
    """The graph takes one image, of any size that the framing gives."""
    log.info(f"Tracing {name} for ONNX.")
    plain = copy.deepcopy(proposals).cpu().to(memory_format=torch.contiguous_format)
    image = torch.zeros(1, *(framing.size or _EXAMPLE_SIZE), 3, dtype=torch.uint8)
    any_size = dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC)
    graph = traced_graph(
        plain,
        name,
        (image,),
        input_names=[INPUT],
        output_names=OUTPUTS,
        dynamic_shapes=None if framing.size else (any_size,),
    )
    return graph.model()
