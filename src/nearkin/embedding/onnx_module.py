"""An ONNX file as a PyTorch module, to teach a student or be judged beside its original."""

import torch
from torch import Tensor

from nearkin.embedding.onnx_encoder import OnnxEncoder
from nearkin.models.embedder import ImageModel
from nearkin.models.spec import ModelSpec


class OnnxModel(ImageModel):
    """Runs a file's contents on the CPU, wherever an embedder would do."""

    def __init__(self, content: bytes, spec: ModelSpec) -> None:
        super().__init__()
        self._encoder = OnnxEncoder(content, spec)
        self.content = content
        self.spec = spec
        self.dim = self._encoder.dim

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images.permute(0, 2, 3, 1) * 255).round().to("cpu", torch.uint8).contiguous()
        return torch.from_numpy(self._encoder(pixels.numpy()))
