"""Choosing the settings that the user left open, from the data and the machine."""

import math

import torch
from torch import nn

from nearkin.data.catalog import Catalog
from nearkin.data.images.statistics import ImageStatistics
from nearkin.data.transforms.augment import PRESETS
from nearkin.kernels.hardware import choose_precision
from nearkin.models.embedder import Embedder
from nearkin.progress import log
from nearkin.settings.train import Settings, TrainSettings, fill
from nearkin.settings.values import AUTO
from nearkin.workflows.auto_method import choose_label_free

_EPOCHS, _BATCH_SIZE, _LOWEST_SCALE = 10.0, 64, 16
# Below twice this many classes the head costs little beside a backbone, so sampling gains nothing.
_CHEAP_CLASSES = 50_000
_LOWEST_SAMPLE_RATE = 0.1  # published accuracy holds down to here


def choose_augmentation(settings: Settings, survey: ImageStatistics) -> Settings:
    if settings.augment == AUTO:
        log.info(f"Chose --augment {survey.augment} from the images: {survey.reason}.")
    settings = fill(settings, augment=survey.augment)
    return fill(settings, erase=PRESETS[settings.augment].erase)


def choose_training(
    settings: TrainSettings, catalog: Catalog, embedder: Embedder, device: torch.device
) -> TrainSettings:
    """Everything that depends on the model and on the images that train."""
    settings = fill(
        settings,
        epochs=None if settings.steps else _EPOCHS,
        sampler="shuffled" if settings.pair_loss == "none" else "identity",
        pair_mining="hard" if settings.pair_loss == "triplet" else "none",
        precision=choose_precision(settings.precision, device),
    )
    settings = fill(settings, batch_size=_batch_size(settings, catalog))
    if settings.method != "supervised":
        settings = choose_label_free(settings, catalog, has_batch_norm(embedder))
    classes = (
        catalog.num_classes if settings.method == "supervised" else max(settings.clusters or [2])
    )
    rate = _CHEAP_CLASSES / classes if classes > 2 * _CHEAP_CLASSES else 1.0
    settings = fill(
        settings,
        # The target logit must outweigh a sum over all classes, whose logarithm grows with them.
        scale=float(max(_LOWEST_SCALE, round(2.3 * math.log(classes)))),
        clustering="kmeans",
        freeze_norms=False,
        projector_norm="batch" if has_batch_norm(embedder) else "layer",
        sample_rate=math.ceil(max(_LOWEST_SAMPLE_RATE, rate) * 100) / 100,
    )
    return _choose_rates(settings, has_batch_norm(embedder))


def has_batch_norm(embedder: Embedder) -> bool:
    return any(isinstance(layer, nn.BatchNorm2d) for layer in embedder.backbone.modules())


def _batch_size(settings: TrainSettings, catalog: Catalog) -> int:
    if settings.sampler not in ("identity", "camera"):
        return min(_BATCH_SIZE, len(catalog))
    each = settings.images_per_identity
    return each * min(catalog.num_classes, max(2, _BATCH_SIZE // each))


def _choose_rates(settings: TrainSettings, has_batch_norm: bool) -> TrainSettings:
    if settings.optimizer == "adamw":
        # Without batch norm (ViT, ConvNeXt), a rate that suits a ResNet erases what was pretrained.
        lr, head_lr, decay = 2e-3 if has_batch_norm else 1e-4, 2e-2, 0.05
    elif settings.optimizer == "sgd":
        lr = settings.lr or (0.1 if settings.weights == "none" else 0.01)
        head_lr, decay = lr, 5e-4
    else:
        lr, head_lr, decay = 0.3 * (settings.batch_size or 0) / 256, 0.1, 1e-6
    return fill(settings, lr=None if settings.base_lr else lr, head_lr=head_lr, weight_decay=decay)
