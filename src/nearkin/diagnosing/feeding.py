"""Whether images are decoded as fast as the device trains on them."""

import time
from contextlib import closing

import numpy as np
import timm
import torch

from nearkin.data.catalog import Catalog
from nearkin.data.images.loading import ImageCache, default_workers
from nearkin.data.images.prefetching import prefetched
from nearkin.diagnosing.findings import Finding, seconds_each
from nearkin.kernels.hardware import CPU, FLOAT_TYPES, choose_precision
from nearkin.seeds import generator
from nearkin.wording import counted

_SIZE = (224, 224)
_BATCH_SIZE = 32
_DRAWN_IMAGES = 1 << 16
_SECONDS = 3.0


def check_loader(device: torch.device, catalog: Catalog) -> Finding:
    decoded = decoding_speed(catalog)
    trained = _training_speed(device)
    detail = (
        f"With {counted(default_workers(), 'worker')}, {decoded:,.0f} images a second are decoded "
        f"to {_SIZE[0]} pixels. ResNet-18 trains on {trained:,.0f}."
    )
    if decoded >= trained:
        return Finding("ok", detail)
    advice = (
        "The device will wait for images. Give each process more cores, raise --cache-gb, or give "
        "--cache-dir a folder on a fast local disk."
    )
    return Finding("warning", detail, advice)


def decoding_speed(catalog: Catalog) -> float:
    """Images a second, in random order and with no cache in memory."""
    drawn = catalog.take(generator("doctor").integers(len(catalog), size=_DRAWN_IMAGES))
    images = ImageCache.of(drawn, _SIZE, None, 0)
    batches = np.arange(_DRAWN_IMAGES).reshape(-1, _BATCH_SIZE).tolist()
    warming = 2 * default_workers()  # batches that also wait for workers to start
    times: list[float] = []
    with closing(prefetched(images.read, batches, default_workers())) as loaded:
        for _ in loaded:
            times.append(time.perf_counter())
            if len(times) > 2 * warming and times[-1] - times[warming] > _SECONDS:
                break
    return _BATCH_SIZE * (len(times) - 1 - warming) / (times[-1] - times[warming])


def _training_speed(device: torch.device) -> float:
    batch_size, repeats = (4, 2) if device == CPU else (64, 10)
    network = timm.create_model("resnet18").to(device).to(memory_format=torch.channels_last)
    images = torch.rand(batch_size, 3, *_SIZE, device=device)
    dtype = FLOAT_TYPES[choose_precision("auto", device)]

    def step() -> None:
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            loss = network(images).mean()
        loss.backward()

    return batch_size / seconds_each(step, device, repeats)
