"""Every flag of `nearkin train-detector`: its own, and those of `train` that it uses."""

from nearkin.errors import require
from nearkin.settings.train import (
    BATCHES,
    DATA,
    OPTIMIZER,
    QUICK_BACKBONE,
    RUNTIME,
    UPDATES,
)
from nearkin.settings.values import (
    COUNT,
    POSITIVE,
    SHARE,
    Option,
    parse_names,
    parse_size,
    parse_tune,
    section,
)


def _parse_tune(value: object) -> str:
    require(value != "lora", "A detector cannot use --tune lora. Give all, last-N or neck.")
    return parse_tune(value)


# fmt: off
_READING = {name: DATA[name] for name in ("columns", "images", "unknown_labels", "encoding")}
_DATA = _READING | section(
    "data",
    ignore_labels=Option(
        parse_names, "Boxes with these labels count neither as things nor as background."),
    holdout=Option(
        float, "The share of frames that choose the threshold and give the verdict; 0 trains on "
        "all. Default: 0.15, and at most 500 frames.", limits="[0, 1)"),
    validate=Option(str, "Other boxed frames, in place of a holdout.", defines_result=False),
)
_MODEL = section(
    "model",
    backbone=Option(str, "Any that `train` takes and that has feature maps.", QUICK_BACKBONE),
    weights=Option(
        str, "Start from: pretrained, none, or an earlier detector's run.", "pretrained"),
    size=Option(
        parse_size, "Frames are scaled to about N × N, or H × W, pixels, and keep their shape. "
        "Default: by the size of the things."),
    tile=Option(
        int, "A scaled frame with a longer side is cut into tiles.", 1024, "[128, 8192]"),
    tune=Option(
        _parse_tune, "What learns beside the head: all of the backbone, its last N blocks, or "
        "with neck none of it. Default: the later half, or all of a random one.",
        examples=("all", "last-N", "neck")),
    collages=Option(
        float, "The share of training views in which things are pasted on new backgrounds.", 0.4,
        SHARE),
)
_BATCHES = section(
    "batches",
    epochs=Option(
        float, "Length in epochs, each with views that add up to the frames' area. Default: 8, "
        "or what makes 500 to 5,000 steps; three times that from random weights.", limits=POSITIVE),
    steps=Option(int, "Length in steps, instead of epochs.", limits=COUNT),
    batch_size=Option(int, "Views in a batch, over all processes. Default: 8.", limits="[2, inf)"),
    accumulate=BATCHES["accumulate"],
    seed=BATCHES["seed"],
)
# fmt: on
_OPTIMIZER = {name: OPTIMIZER[name] for name in ("lr", "weight_decay")}
_RUNTIME = {name: option for name, option in RUNTIME.items() if name != "cache_dir"}

DETECTOR_OPTIONS = _DATA | _MODEL | _BATCHES | _OPTIMIZER | UPDATES | _RUNTIME
