"""Choosing the settings that the user left open, from the data and the machine."""

import dataclasses
import math
from typing import Any

import torch
from torch import nn

from nearkin.data.augment import PRESETS
from nearkin.data.catalog import Catalog
from nearkin.data.survey import Survey
from nearkin.kernels.hardware import choose_precision
from nearkin.models.embedder import Embedder
from nearkin.progress import log
from nearkin.settings.train import TrainSettings
from nearkin.settings.values import AUTO

_EPOCHS, _BATCH_SIZE, _LOWEST_SCALE = 10.0, 64, 16
# Below twice this many classes the head costs little beside a backbone, so sampling gains nothing.
_CHEAP_CLASSES = 50_000
_LOWEST_SAMPLE_RATE = 0.1  # published accuracy holds down to here


def fill(settings: TrainSettings, **choices: Any) -> TrainSettings:
    """The settings, with these choices for those that are still open."""
    still_open = {k: v for k, v in choices.items() if getattr(settings, k) in (None, AUTO)}
    return dataclasses.replace(settings, **still_open)


def choose_augmentation(settings: TrainSettings, survey: Survey) -> TrainSettings:
    if settings.augment == AUTO:
        log.info(f"Chose --augment {survey.augment} from the images: {survey.reason}.")
    settings = fill(settings, augment=survey.augment)
    return fill(settings, erase=PRESETS[settings.augment].erase)


def choose_training(
    settings: TrainSettings, catalog: Catalog, embedder: Embedder, device: torch.device
) -> TrainSettings:
    """Everything that depends on the model and on the images that train."""
    classes = catalog.num_classes
    rate = (
        max(_LOWEST_SAMPLE_RATE, _CHEAP_CLASSES / classes) if classes > 2 * _CHEAP_CLASSES else 1.0
    )
    settings = fill(
        settings,
        method="supervised",
        # The target logit must outweigh a sum over all classes, whose logarithm grows with them.
        scale=float(max(_LOWEST_SCALE, round(2.3 * math.log(classes)))),
        epochs=None if settings.steps else _EPOCHS,
        sampler="shuffled" if settings.pair_loss == "none" else "identity",
        sample_rate=math.ceil(rate * 100) / 100,
        pair_mining="hard" if settings.pair_loss == "triplet" else "none",
        precision=choose_precision(settings.precision, device),
    )
    most = classes * settings.images_per_identity
    if settings.sampler in ("identity", "camera"):
        size = min(
            most, max(2, _BATCH_SIZE // settings.images_per_identity) * settings.images_per_identity
        )
    else:
        size = min(_BATCH_SIZE, len(catalog))
    settings = fill(settings, batch_size=size)
    if settings.optimizer == "sgd":
        settings = fill(settings, lr=0.1 if settings.weights == "none" else 0.01)
        return fill(settings, head_lr=settings.lr, weight_decay=5e-4)
    # Without batch norm (ViT, ConvNeXt), a rate that suits a ResNet erases what was pretrained.
    is_robust = any(isinstance(layer, nn.BatchNorm2d) for layer in embedder.backbone.modules())
    return fill(settings, lr=2e-3 if is_robust else 1e-4, head_lr=2e-2, weight_decay=0.05)
