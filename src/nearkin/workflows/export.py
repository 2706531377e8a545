"""Write a model as a float32 ONNX file."""

from typing import Any

import torch
import torch.nn.functional as F

from nearkin.data.images.resizing import Size
from nearkin.embedding.model import ModelLike, load_embedder
from nearkin.embedding.onnx_module import OnnxModel
from nearkin.errors import NearkinError
from nearkin.exporting.onnx_file import as_bytes, onnx_path, save_onnx
from nearkin.exporting.tracing import trace
from nearkin.files import PathLike
from nearkin.models.embedder import Embedder

_LEAST_COSINE = 0.9999
_CHECKED_BATCHES = (1, 7)


def export(
    model: ModelLike, out: PathLike, *, size: int | str | Size | None = None
) -> dict[str, Any]:
    """Write `out` if onnxruntime agrees with PyTorch; return its `bytes` and that `cosine`."""
    path = onnx_path(out)
    embedder, metadata = load_embedder(model, size)
    content = as_bytes(trace(embedder).model(), embedder.spec, metadata)
    cosine = _lowest_cosine(embedder, OnnxModel(content, embedder.spec))
    if not cosine >= _LEAST_COSINE:
        raise NearkinError(
            f"The ONNX graph of {embedder.spec.backbone} disagrees with PyTorch (cosine "
            f"{cosine:.5f}), so {out} was not written."
        )
    save_onnx(path, content)
    return {
        "out": str(path),
        "bytes": len(content),
        "cosine": cosine,
        "space_id": metadata.space_id,
    }


@torch.no_grad()
def _lowest_cosine(embedder: Embedder, exported: OnnxModel) -> float:
    """On random blotches, which vary at a scale that a backbone responds to."""
    coarse = torch.rand(sum(_CHECKED_BATCHES), 3, 8, 8, generator=torch.Generator().manual_seed(0))
    images = (F.interpolate(coarse, embedder.spec.size, mode="bilinear") * 255).round() / 255
    cosines = [(embedder(part) * exported(part)).sum(1) for part in images.split(_CHECKED_BATCHES)]
    return float(torch.cat(cosines).min())
