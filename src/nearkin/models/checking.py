"""A trial of a backbone that nearkin meets for the first time."""

import torch

from nearkin.errors import require
from nearkin.models.embedder import Embedder

_ROUNDING = 1e-2  # of a vector's length; a batch's size changes the order of sums


@torch.no_grad()
def checked(embedder: Embedder) -> Embedder:
    """Refuse one that would give a photo no vector, or another each time. It runs on the CPU."""
    spec = embedder.eval().spec
    with torch.random.fork_rng(devices=[]):
        images = torch.rand(2, 3, *spec.size, generator=torch.Generator().manual_seed(0))
        images[1] /= 4  # statistics over the batch then differ from the first image's own
        alone, together = (embedder.features(batch).double() for batch in (images[:1], images))
        if spec.pooling != "backbone" or spec.stages > 1:
            embedder.adapter.check_maps(embedder.backbone, images)
    require(
        together.shape == (2, embedder.width),
        f"{spec.backbone} does not give one vector for each image. Choose another backbone.",
    )
    require(
        together.isfinite().all(),
        f"{spec.backbone} gives features that are not finite. Its weights may be damaged.",
    )
    require(
        (together[0] - alone[0]).norm() <= _ROUNDING * alone.norm(),
        f"{spec.backbone} gives one image different vectors: even in evaluation mode, it draws "
        "random numbers or mixes the images of a batch. Choose another backbone.",
    )
    return embedder
