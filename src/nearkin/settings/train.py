"""Every setting of `nearkin train`. None and "auto" are chosen from the data and the machine."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

from nearkin.settings.values import (
    AUTO,
    COLUMNS_HELP,
    Option,
    parse_columns,
    parse_counts,
    parse_size,
    parse_widths,
)

DEFAULT_BACKBONE = "resnet18.a1_in1k"
LABEL_FREE = ("cluster", "deepcluster", "vicreg", "vicregl")
DEVICES = (AUTO, "cpu", "cuda")

_COUNT, _POSITIVE, _NOT_NEGATIVE = "[1, inf)", "(0, inf)", "[0, inf)"


def setting(
    group: str,
    default: Any,
    kind: Callable[[Any], Any] | tuple[str, ...],
    help: str,
    limits: str = "",
    defines_result: bool = True,
) -> Any:
    choices, parse = (kind, str) if isinstance(kind, tuple) else ((), kind)
    option = Option(help, parse, group, choices, limits, defines_result)
    return dataclasses.field(default=default, metadata={"option": option})


_data, _views, _model, _batches, _head, _pairs, _optimiser = (
    partial(setting, group)
    for group in (
        "data",
        "augmentation",
        "model",
        "batches",
        "class loss",
        "pair loss",
        "optimiser",
    )
)
_label_free = partial(setting, "without labels")
_running = partial(setting, "running (these may change on a resume)", defines_result=False)


# fmt: off
@dataclass(frozen=True)
class TrainSettings:
    OFFERED: ClassVar[tuple[str, ...]] = ()  # the settings that a user may give, if not all

    method: str = _data(
        AUTO, (AUTO, "supervised", *LABEL_FREE),
        "The way of training. auto picks from the labels present.")
    columns: tuple[str, ...] = _data((), parse_columns, COLUMNS_HELP)
    holdout: float | None = _data(
        None, float, "Share of classes kept for validation; 0 trains on all. Default: a tenth, "
        "up to about 20,000 images.", "[0, 1)")
    # The fingerprint guards this data, so its folder may move.
    validate: str | None = _data(
        None, str, "A separate labelled set to validate on.", defines_result=False)
    validate_every: int | None = _data(
        None, int, "Steps between validations. Default: an epoch, at most ten times.", _COUNT)
    false_accept_rate: float = _data(
        0.01, float, "Share of wrong pairs that the stored match threshold accepts.", "(0, 1)")

    augment: str = _views(
        AUTO, (AUTO, "photos", "drawings", "people", "any-rotation", "none"),
        "Which changes leave an image's identity alone.")
    erase: float | None = _views(
        None, float, "Chance of random erasing. Default: 0.5 for people, else 0.", "[0, 1]")
    min_area: float | None = _views(
        None, float, "The smallest crop, as a share of the image. Default: the preset's.", "(0, 1]")
    jitter: float | None = _views(
        None, float, "Change in brightness, contrast and saturation. Default: the preset's.",
        "[0, 1]")
    hue: float = _views(0.0, float, "Change in hue, as a share of the circle.", "[0, 0.5]")
    greyscale: float = _views(0.0, float, "Chance of removing colour.", "[0, 1]")
    blur: float = _views(0.0, float, "Chance of blurring.", "[0, 1]")
    solarize: float = _views(0.0, float, "Chance of inverting the bright half.", "[0, 1]")

    backbone: str | None = _model(None, str, f"Any timm model. Default: {DEFAULT_BACKBONE}.")
    weights: str = _model("pretrained", str, "pretrained, none, or an earlier run or model file.")
    size: tuple[int, int] | None = _model(
        None, parse_size, "Input size, N or HxW. Default: the backbone's, or the images' if less.")
    dim: int | None = _model(None, int, "Embedding width. Default: 512.", _COUNT)
    pooling: str = _model(
        AUTO, (AUTO, "backbone", "avg", "gem"), "The backbone's own pooling, average or GeM.")
    stages: int | None = _model(
        None, int, "Last stages to pool and join. Default: 2 for CNNs, 1 for ViTs.", _COUNT)
    neck: str = _model(AUTO, (AUTO, "linear", "bn"), "A projection to --dim, or BNNeck alone.")
    last_stride: int | None = _model(
        None, int, "1 doubles the last stage's resolution. Default: 2.", "[1, 2]")

    epochs: float | None = _batches(None, float, "Length in epochs. Default: 10.", _POSITIVE)
    steps: int | None = _batches(None, int, "Length in steps, instead of epochs.", _COUNT)
    batch_size: int | None = _batches(
        None, int, "Images in a batch, over all processes. Default: 64.", "[2, inf)")
    accumulate: int = _batches(1, int, "Batches averaged into one step.", _COUNT)
    seed: int = _batches(0, int, "Decides every random choice.", _NOT_NEGATIVE)
    sampler: str = _batches(
        AUTO, (AUTO, "shuffled", "ordered", "balanced", "identity", "camera", "sets", "domains"),
        "How batches are drawn. auto: identity with a pair loss, else shuffled.")
    images_per_identity: int = _batches(4, int, "K of the P × K samplers.", _COUNT)
    remainder: str = _batches(
        "complete", ("complete", "drop"), "What happens to an identity's last incomplete group.")
    set_weights: tuple[int, ...] | None = _batches(
        None, partial(parse_counts, "--set-weights"),
        "For --sampler sets: each domain's weight, like 2,1.")
    cameras_as_domains: bool = _batches(
        False, bool, "Let --sampler sets or domains divide batches by camera.")
    draws_per_epoch: int | None = _batches(
        None, int, "Images in an epoch. Default: about as many as there are.", _COUNT)

    loss: str = _head(
        "arcface", ("softmax", "cosface", "arcface", "circle", "adaface"), "The kind of margin.")
    scale: float | None = _head(
        None, float, "Multiplies cosines into logits. Default: 16, more above 1,000 classes.",
        _POSITIVE)
    margin: float = _head(0.3, float, "The margin's size; softmax has none.", "[0, 1.5]")
    label_smoothing: float = _head(0.0, float, "Share spread over all classes.", "[0, 1)")
    sample_rate: float | None = _head(
        None, float, "Share of classes drawn as negatives. Default: 1 up to 100,000 classes.",
        "(0, 1]")
    sub_centers: int = _head(1, int, "Centres per class.", _COUNT)
    filter_above: float | None = _head(
        None, float, "Ignore negatives with a higher cosine. Default: off.", "[0, 1]")
    sampled_features: int | None = _head(
        None, int, "Train on this many random features at a time. Default: all.", _COUNT)

    pair_loss: str = _pairs(
        "none", ("none", "triplet", "npair", "circle", "multi-similarity"),
        "A loss over pairs, added to the class loss.")
    pair_weight: float = _pairs(1.0, float, "Its weight.", _POSITIVE)
    pair_margin: float | None = _pairs(
        None, float, "Its margin; 0 is triplet's soft margin. For npair and multi-similarity, "
        "that of hard mining. Default: the loss's own.", _NOT_NEGATIVE)
    pair_scale: float | None = _pairs(
        None, float, "The scale of npair or circle, or multi-similarity's beta.", _POSITIVE)
    pair_mining: str = _pairs(
        AUTO, (AUTO, "none", "hard", "soft"), "auto: hard for triplet, else none.")
    pair_input: str = _pairs(
        "neck", ("neck", "pooled"), "Whether it sees features after or before the neck.")

    rounds: int | None = _label_free(
        None, int, "How often clusters or neighbours are found. Default: by method.", _COUNT)
    clusters: tuple[int, ...] | None = _label_free(
        None, partial(parse_counts, "--clusters"),
        "K of k-means; for deepcluster, one for each head, like 3000,3000. Default: from the data.")
    clustering: str = _label_free(
        AUTO, (AUTO, "kmeans", "graph"), "For cluster: k-means, or DBSCAN on shared neighbours.")
    graph_eps: float = _label_free(0.5, float, "The Jaccard distance that DBSCAN joins.", "(0, 1)")
    use_labels: bool | None = _label_free(
        None, bool, "For cluster: keep known labels as classes. Default: only if auto chose it.")
    neighbors: int | None = _label_free(
        None, int, "For vicreg: draw the second view from this many mutual neighbours. Default: by "
        "the data's size.", _NOT_NEGATIVE)
    small_views: int | None = _label_free(
        None, int, "Small crops beside the two large ones. Default: 2 for deepcluster on photos.",
        _NOT_NEGATIVE)
    projector: str | None = _label_free(
        None, parse_widths, "Its widths, like 2048-2048-128. Default: by method.")
    local_projector: str = _label_free("256-256", parse_widths, "That of vicregl's cells.")
    projector_norm: str = _label_free(AUTO, (AUTO, "batch", "layer"), "auto: as the backbone.")
    invariance_weight: float = _label_free(25.0, float, "Of VICReg's terms.", _NOT_NEGATIVE)
    variance_weight: float = _label_free(25.0, float, "Likewise.", _NOT_NEGATIVE)
    covariance_weight: float = _label_free(1.0, float, "Likewise.", _NOT_NEGATIVE)
    alpha: float = _label_free(0.75, float, "For vicregl: the share of the global loss.", "[0, 1]")
    blend: float | None = _label_free(
        None, float, "The share of the starting weights in the saved model. Default: 0.5 for a "
        "small set of photos without --freeze-norms, else 0.", "[0, 1)")
    whitening: float = _label_free(0.5, float, "Of the saved model, from none to full.", "[0, 1]")
    probe: bool = _label_free(False, bool, "Log a linear probe's accuracy on the known labels.")

    optimizer: str = _optimiser(
        "adamw", ("adamw", "sgd", "lars", "larc"), "All but AdamW have momentum 0.9.")
    lr: float | None = _optimiser(
        None, float, "Peak learning rate. Default: by optimiser and backbone.", _POSITIVE)
    base_lr: float | None = _optimiser(
        None, float, "Instead of --lr: the rate for each 256 images in a step.", _POSITIVE)
    head_lr: float | None = _optimiser(None, float, "That of the class centres.", _POSITIVE)
    weight_decay: float | None = _optimiser(
        None, float, "Default: 0.05 for AdamW, 5e-4 for SGD.", _NOT_NEGATIVE)
    warmup: float = _optimiser(0.1, float, "Share of the steps in which the rate rises.", "[0, 1]")
    lr_floor: float = _optimiser(0.0, float, "The last rate, as a share of the peak.", "[0, 1]")
    clip_norm: float | None = _optimiser(
        None, float, "Largest joint norm of all gradients. Default: off.", _POSITIVE)
    freeze_steps: int = _optimiser(0, int, "Steps before the backbone trains.", _NOT_NEGATIVE)
    freeze_norms: bool | None = _optimiser(
        None, bool, "Keep the backbone's batch norm statistics as they are. Default: on small "
        "photo sets without labels.")
    precision: str = _optimiser(
        AUTO, (AUTO, "fp32", "bf16", "fp16"), "auto: bf16 where the hardware has it.")

    device: str = _running(AUTO, DEVICES, "Where to train.")
    cudnn_benchmark: bool = _running(
        True, bool, "Let cuDNN time its algorithms: faster, but reruns can round differently.")
    processes: int = _running(1, int, "Local processes to start.", _COUNT)
    workers: int | None = _running(None, int, "Decoding threads per process.", _NOT_NEGATIVE)
    cache_gb: float = _running(
        2.0, float, "Memory for decoded images, per machine.", _NOT_NEGATIVE)
    log_every: int = _running(10, int, "Steps between lines of metrics.jsonl.", _COUNT)
    checkpoint_every: int | None = _running(None, int, "Steps between checkpoints.", _COUNT)
    checkpoint_minutes: float = _running(10.0, float, "Minutes between checkpoints.", _POSITIVE)
    keep_checkpoints: int = _running(2, int, "Checkpoints to keep.", _COUNT)
    stop_after: int | None = _running(
        None, int, "Save and exit at this step; the schedule is unchanged.", _COUNT)
# fmt: on


Settings = TypeVar("Settings", bound=TrainSettings)


def options_of(kind: type[TrainSettings]) -> dict[str, Option]:
    """The settings that a command takes."""
    fields = {field.name: field for field in dataclasses.fields(kind)}
    return {name: fields[name].metadata["option"] for name in kind.OFFERED or fields}


def fill(settings: Settings, **choices: Any) -> Settings:
    """The settings, with these choices for those that are still open."""
    still_open = {k: v for k, v in choices.items() if getattr(settings, k) in (None, AUTO)}
    return dataclasses.replace(settings, **still_open)
