"""Embedding a catalog as tensors, each image exactly once across the ranks. All is collective."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nearkin.data.catalog import Catalog
from nearkin.data.images.loading import ImageCache
from nearkin.distributed.collectives import Shares
from nearkin.distributed.messages import failing_together
from nearkin.distributed.ranks import own_rows
from nearkin.embedding.encoder import Encoder
from nearkin.embedding.loop import embed_rows, inference_images
from nearkin.embedding.torch_encoder import Stage, TorchEncoder
from nearkin.models.embedder import ImageModel


def embed_own_rows(
    model: ImageModel | Encoder,
    images: ImageCache,
    stage: Stage | None = None,
    sample: Sequence[int] | None = None,
) -> Tensor:
    """This rank's share of the embeddings of all images, or of a sample of them.

    With a `stage` of the model, they are that one's output. An unreadable image gives zeros.
    """
    encoder = model if isinstance(model, Encoder) else TorchEncoder(model, stage)
    indices = range(len(images)) if sample is None else sample
    rows = own_rows(len(indices))
    with failing_together():  # a rank without rows learns the width from the first image
        own = indices[rows.start : rows.stop] or [0]
        return torch.from_numpy(embed_rows(encoder, images, own))[: len(rows)]


def embed_on_all_ranks(
    model: ImageModel | Encoder,
    images: ImageCache,
    stage: Stage | None = None,
    sample: Sequence[int] | None = None,
) -> Tensor:
    """Every rank's `embed_own_rows`, on every rank."""
    local = embed_own_rows(model, images, stage, sample)
    return Shares(len(local)).gather(local)


def embed_catalog(
    model: ImageModel | Encoder, catalog: Catalog, images: ImageCache | None = None
) -> tuple[Catalog, Tensor]:
    """The readable images and their embeddings, on every rank."""
    vectors = embed_on_all_ranks(model, images or inference_images(catalog, model.spec))
    rows = catalog.readable_rows()
    return (catalog, vectors) if len(rows) == len(catalog) else (catalog.take(rows), vectors[rows])
