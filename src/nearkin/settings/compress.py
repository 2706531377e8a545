"""Every flag of `nearkin compress`: its own, and the sections of `train` that it uses."""

from functools import partial

from nearkin.settings.train import AUGMENTATION, BATCHES, DATA, RUNTIME, UPDATES
from nearkin.settings.values import (
    NOT_NEGATIVE,
    POSITIVE,
    Option,
    choice,
    parse_counts,
    parse_names,
    parse_size,
    section,
)

# fmt: off
_COMPRESSION = section(
    "compression",
    sparsity=Option(float, "The share of each layer's weights to prune.", 0.0, "[0, 1)"),
    max_mb=Option(
        float, "Choose each layer's values and sparsity, for a file of at most this size.",
        limits=POSITIVE),
    max_loss=Option(
        float, "Choose the smallest file that loses at most this many points of Recall@1.",
        limits="[0, 100]"),
    layers=Option(
        parse_names, "Single layers' values and sparsity, like neck.1=0,backbone.conv1=16/0.5.",
        ()),
    remove_channels=Option(
        float, "The share of channels to remove inside blocks, which makes the model faster.", 0.0,
        "[0, 1)"),
    pattern=choice(("any", "2:4"), "2:4 prunes two in every four; give --sparsity 0.5.", "any"),
    clusters=Option(
        partial(parse_counts, "--clusters"),
        "Values in a codebook; 16 take 4 bits, 4 take 2, and 0 turns clustering off.", (16,)),
    per_channel=Option(bool, "Give each output channel a codebook.", False),
    cluster_start=choice(
        ("kmeans++", "linear", "density", "random"), "How a codebook starts.", "kmeans++"),
    weight_bits=Option(
        int, "Bits of int8 that weights use. With 8, sums can saturate on x86 CPUs that lack VNNI.",
        7, "[4, 8]"),
    int8_attention=Option(bool, "Also multiply queries, keys and values as integers.", True),
    preserve=Option(bool, "Keep the zeros and the clusters while training for int8.", True),
    compensate=Option(
        bool, "Let a layer's other weights make up for each one that is pruned or clustered.",
        True),
    skip=Option(parse_names, "Layers to leave alone, like backbone.conv1,neck.", ()),
    size=Option(parse_size, "The input size, N or HxW, if MODEL is a bare backbone."),
)
CHECKING = section(
    "data",
    check_images=Option(
        int, "If nothing validates: images to set aside, to compare with the original on. "
        "Default: a tenth, at most 256.", limits=NOT_NEGATIVE),
)
_LENGTH = section(
    "batches",
    epochs=Option(float, "Length of all stages together. Default: 3.", limits=POSITIVE),
)
_RATE = section(
    "optimiser",
    lr=Option(float, "Peak learning rate. Default: by the weights' size.", limits=POSITIVE),
)
# fmt: on

COMPRESS_OPTIONS = (
    _COMPRESSION | DATA | CHECKING | AUGMENTATION | BATCHES | _LENGTH | _RATE | UPDATES | RUNTIME
)
