"""Every flag of `nearkin train`. One without a default is chosen in planning, or is off."""

from functools import partial

from nearkin.settings.values import (
    AUTO,
    COLUMNS_HELP,
    COUNT,
    ENCODING_HELP,
    IMAGES_HELP,
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    UNKNOWN_LABELS_HELP,
    Option,
    choice,
    parse_columns,
    parse_counts,
    parse_names,
    parse_size,
    parse_tune,
    parse_widths,
    section,
)

QUICK_BACKBONE = "resnet18.a1_in1k"
ACCURATE_BACKBONE = "facebook/dinov2-small"
# Without any of these, a run with labels chooses its model from the data.
SETTINGS_OF_A_MODEL = (
    "backbone", "weights", "stages", "last_stride", "pooling", "lr", "base_lr", "optimizer",
    "trials",
)  # fmt: skip
SHRINKAGE = 0.3
WORKERS_HELP = "Batches that each process decodes at once. Default: its cores, up to 16."
DEVICES = (AUTO, "cpu", "cuda", "mps")

# fmt: off
METHOD = section(
    "method",
    method=Option(
        str, "The way of training. auto picks from the labels present.",
        examples=(AUTO, "supervised", "cluster", "deepcluster", "vicreg", "vicregl")),
)

DATA = section(
    "data",
    columns=Option(parse_columns, COLUMNS_HELP, ()),
    images=Option(str, IMAGES_HELP, defines_result=False),
    unknown_labels=Option(parse_names, UNKNOWN_LABELS_HELP),
    encoding=Option(str, ENCODING_HELP),
    holdout=Option(
        float, "The share of classes kept for validation; 0 trains on all. Default: from a tenth "
        "to 40%, as the data needs.", limits="[0, 1)"),
    holdout_by=choice(("classes", "time"), "Hold out whole classes, or the last days.", "classes"),
    validate=Option(str, "A separate labelled set to validate on.", defines_result=False),
    validate_gallery=Option(
        str, "What the validation images search. Default: each other.", defines_result=False),
    false_accept_rate=Option(
        float, "Share of wrong pairs that the stored match threshold accepts.", 0.01, "(0, 1)"),
)

SELECTION = section(
    "choosing the model",
    validate_every=Option(
        int, "Steps between validations. Default: an epoch, at most ten times.", limits=COUNT),
    keep=choice(
        (AUTO, "best", "last"),
        "Which model to save. auto: the last, unless an earlier one is better beyond noise.", AUTO),
    trials=Option(
        int, "Start from --recipe quick, and first make this many short runs to change it.",
        limits="[2, inf)", defines_result=False, is_saved=False),
    refit=Option(
        bool, "After the run, train again with the held-out images included. Default: where "
        "nearkin chooses the model and the holdout, up to 200 classes."),
    refit_length=Option(
        float, "Let --refit go on from the run's model, for this share of its epochs and at this "
        "share of its rate. Default: it starts again, unless nearkin chooses the model.",
        limits="(0, 1]"),
)

AUGMENTATION = section(
    "augmentation",
    augment=choice(
        ("photos", "markings", "drawings", "people", "any-rotation", "none"),
        "Which changes leave an image's identity alone."),
    erase=Option(float, "Chance of random erasing. Default: 0.5 for people, else 0.", limits=SHARE),
    min_area=Option(
        float, "The smallest crop, as a share of the image. Default: the preset's.",
        limits="(0, 1]"),
    degrees=Option(float, "The largest turn. Default: the preset's.", limits="[0, 180]"),
    jitter=Option(
        float, "Change in brightness, contrast and saturation. Default: the preset's.",
        limits=SHARE),
    hue=Option(float, "Change in hue, as a share of the circle.", 0.0, "[0, 0.5]"),
    greyscale=Option(
        float, "Chance of removing colour. Default: 0.3 for markings, else 0.", limits=SHARE),
    blur=Option(float, "Chance of blurring.", 0.0, SHARE),
    solarize=Option(float, "Chance of inverting the bright half.", 0.0, SHARE),
)

BOXES = section(
    "augmentation",
    backgrounds=Option(
        float, "With labelled boxes: the share of crops that are pasted on other backgrounds. "
        "Above 0, the boxes' edges also move. Default: 0.5.", limits=SHARE),
)

MODEL = section(
    "model",
    backbone=Option(
        str, "A timm model's name, hf-hub:OWNER/NAME or local-dir:PATH; or a transformers model's "
        f"OWNER/NAME or folder. Default: with labels, from the data; else {QUICK_BACKBONE}."),
    weights=Option(
        str, "Start from: pretrained, none, or an earlier run or model file.", "pretrained"),
    size=Option(
        parse_size, "Input size, N or HxW. Default: by the backbone and the images."),
    dim=Option(int, "Embedding width. Default: 512.", limits=COUNT),
    pooling=choice(
        ("backbone", "avg", "gem", "tokens"),
        "The backbone's own pooling, average, GeM, or a ViT's class token and mean patch."),
    stages=Option(
        int, "Last stages to pool and join. Default: 2, or 3 for a ViT with --tune neck.",
        limits=COUNT),
    neck=choice(("linear", "bn"), "What follows the backbone: a projection, or batch norm alone."),
    solve_neck=Option(
        bool, "Save a neck that is fitted afresh to how images of one class differ. Without "
        "labels, mutual neighbours stand in for a class.", False),
    shrinkage=Option(
        float, "How far the neck distrusts the within-class covariance that it is fitted to.",
        SHRINKAGE, POSITIVE),
    last_stride=Option(int, "1 doubles the last stage's resolution. Default: 2.", limits="[1, 2]"),
    mirror=Option(
        bool, "The saved model also embeds each image's mirror image, in twice the time.", False),
    tune=Option(
        parse_tune, "What learns: all of the backbone, low-rank updates to it, its last N blocks, "
        "or only the neck, which is fitted in one pass.", "all",
        examples=("all", "lora", "last-N", "neck")),
    lora_rank=Option(int, "The rank of --tune lora's updates.", 16, COUNT),
    freeze_steps=Option(int, "Steps before the backbone trains.", 0, NOT_NEGATIVE),
    freeze_norms=Option(
        bool, "Keep the backbone's batch norm statistics as they are. Default: on small photo "
        "sets without labels."),
)

BATCHES = section(
    "batches",
    epochs=Option(float, "Length in epochs. Default: by the model, at most 10.", limits=POSITIVE),
    steps=Option(int, "Length in steps, instead of epochs.", limits=COUNT),
    batch_size=Option(
        int, "Images in a batch, over all processes. Default: 64.", limits="[2, inf)"),
    accumulate=Option(int, "Batches averaged into one step.", 1, COUNT),
    seed=Option(int, "Decides every random choice.", 0, NOT_NEGATIVE),
)

TIME = section(
    "batches",
    minutes=Option(
        float, "Choose what was left open so that the run takes about this long here.",
        limits=POSITIVE, defines_result=False, is_saved=False),
)

SAMPLING = section(
    "sampling",
    sampler=choice(
        ("shuffled", "ordered", "balanced", "identity", "camera", "sets", "domains"),
        "How batches are drawn. auto: identity with a pair loss, else shuffled."),
    images_per_identity=Option(
        int, "Images of each identity in a batch, for samplers that draw identities.", 4, COUNT),
    remainder=choice(
        ("complete", "drop"), "What happens to an identity's last incomplete group.", "complete"),
    set_weights=Option(
        partial(parse_counts, "--set-weights"),
        "For --sampler sets: each domain's weight, like 2,1."),
    cameras_as_domains=Option(
        bool, "Let --sampler sets or domains divide batches by camera.", False),
    draws_per_epoch=Option(
        int, "Images in an epoch. Default: about as many as there are.", limits=COUNT),
)

HEAD = section(
    "class loss",
    loss=choice(
        ("softmax", "cosface", "arcface", "circle", "adaface"), "The kind of margin.", "arcface"),
    scale=Option(
        float, "Multiplies cosines into logits. Default: 16, more above 1,000 classes.",
        limits=POSITIVE),
    margin=Option(float, "The margin's size; softmax has none.", 0.3, "[0, 1.5]"),
    label_smoothing=Option(
        float, "The share of each target that is spread over all classes.", 0.0, "[0, 1)"),
    sample_rate=Option(
        float, "Share of classes drawn as negatives. Default: 1 up to 100,000 classes.",
        limits="(0, 1]"),
    near_negatives=Option(
        int, "Also draw the classes near the batch's, from k-means cells of about this size; "
        "0 is off. Default: 8 above 100,000 classes.", limits=NOT_NEGATIVE),
    weigh_negatives=Option(
        bool, "Beside near negatives, count each random one for all the classes that it stands "
        "for. Default: only if --near-negatives is given."),
    sub_centers=Option(int, "Centres per class.", 1, COUNT),
    filter_above=Option(
        float, "Ignore negatives with a higher cosine. Default: off.", limits=SHARE),
    sampled_features=Option(
        int, "Train on this many random features at a time. Default: all.", limits=COUNT),
    head_optimizer=choice(
        ("same", "plain"),
        "For the class centres: the backbone's optimiser, or SGD with no momentum or decay. "
        "Default: plain above 100,000 labelled classes."),
    head_lr=Option(float, "Peak learning rate of the class centres.", limits=POSITIVE),
)

PAIRS = section(
    "pair loss",
    pair_loss=choice(
        ("none", "triplet", "npair", "circle", "multi-similarity"),
        "A loss over pairs, added to the class loss.", "none"),
    pair_weight=Option(float, "The pair loss's weight; the class loss has 1.", 1.0, POSITIVE),
    pair_margin=Option(
        float, "The pair loss's margin; 0 is triplet's soft margin. For npair and "
        "multi-similarity, that of hard mining. Default: the loss's own.", limits=NOT_NEGATIVE),
    pair_scale=Option(
        float, "The scale of npair or circle, or multi-similarity's beta.", limits=POSITIVE),
    pair_mining=choice(
        ("none", "hard", "soft"), "Which pairs count most. auto: hard for triplet, else none."),
    pair_input=choice(
        ("neck", "pooled"), "What the pair loss sees: features after or before the neck.",
        "neck"),
)

WITHOUT_LABELS = section(
    "without labels",
    rounds=Option(
        int, "How often clusters or neighbours are found. Default: by method.", limits=COUNT),
    clusters=Option(
        partial(parse_counts, "--clusters"),
        "The number of clusters; for deepcluster, one for each head, like 3000,3000. "
        "Default: from the data."),
    clustering=choice(("kmeans", "graph"), "For cluster: k-means, or DBSCAN on shared neighbours."),
    graph_eps=Option(float, "The Jaccard distance that DBSCAN joins.", 0.5, "(0, 1)"),
    use_labels=Option(
        bool, "For cluster: keep known labels as classes. Default: only if auto chose it."),
    neighbors=Option(
        int, "For vicreg: draw the second view from this many mutual neighbours. Default: by the "
        "data's size.", limits=NOT_NEGATIVE),
    small_views=Option(
        int, "Small crops beside the two large ones. Default: 2 for deepcluster on photos.",
        limits=NOT_NEGATIVE),
    projector=Option(
        parse_widths, "The widths of the layers between the backbone and the loss, like "
        "2048-2048-128. Default: by method."),
    local_projector=Option(
        parse_widths, "For vicregl: the projector's widths for feature-map cells.", "256-256"),
    projector_norm=choice(
        ("batch", "layer"), "The projector's normalisation. auto follows the backbone's."),
    invariance_weight=Option(
        float, "The weight of VICReg's term that pulls two views together.", 25.0, NOT_NEGATIVE),
    variance_weight=Option(
        float, "The weight of VICReg's term that keeps each feature spread.", 25.0, NOT_NEGATIVE),
    covariance_weight=Option(
        float, "The weight of VICReg's term that keeps features uncorrelated.", 1.0, NOT_NEGATIVE),
    alpha=Option(float, "For vicregl: the share of the global loss.", 0.75, SHARE),
    blend=Option(
        float, "The share of the starting weights in the saved model. Default: for a small set "
        "of photos, 0.7 with a ViT and 0.5 with --no-freeze-norms; else 0.", limits="[0, 1)"),
    whitening=Option(
        float, "How far the saved model whitens its features: 0 is not at all, and 1 fully.", 0.5,
        SHARE),
    probe=Option(bool, "Log a linear probe's accuracy on the known labels.", False),
)

OPTIMIZER = section(
    "optimiser",
    optimizer=choice(
        ("adamw", "sgd", "lars", "larc"), "The update rule. All but AdamW use momentum 0.9.",
        "adamw"),
    lr=Option(float, "Peak learning rate. Default: by optimiser and backbone.", limits=POSITIVE),
    base_lr=Option(
        float, "Instead of --lr: the rate for each 256 images in a step.", limits=POSITIVE),
    layer_decay=Option(
        float, "Each block of the backbone learns at this share of the next one's rate.", 1.0,
        "(0, 1]"),
    weight_decay=Option(
        float, "How strongly weights are pulled to zero. Default: 0.05 for AdamW, 5e-4 for SGD.",
        limits=NOT_NEGATIVE),
)

UPDATES = section(
    "optimiser",
    warmup=Option(float, "Share of the steps in which the rate rises.", 0.1, SHARE),
    lr_floor=Option(float, "The last rate, as a share of the peak.", 0.0, SHARE),
    clip_norm=Option(float, "Largest joint norm of all gradients. Default: off.", limits=POSITIVE),
    precision=choice(
        ("fp32", "bf16", "fp16"), "The number format. auto: bf16 where the hardware has it."),
)

RUNTIME = section(
    "running (these may change on a resume)",
    defines_result=False,
    device=choice(DEVICES, "Where to train.", AUTO),
    cudnn_benchmark=Option(
        bool, "Let cuDNN time its algorithms: faster, but reruns can round differently.", True),
    deterministic=Option(
        bool, "On a GPU, use only algorithms that repeat bit for bit. They are slower.", False),
    compile=Option(bool, "Speed the network up with torch.compile, after a slow start.", False),
    gradient_checkpointing=Option(
        bool, "Save memory by running the backbone's blocks again in the backward pass.", False),
    processes=Option(int, "Local processes to start.", 1, COUNT, is_saved=False),
    workers=Option(int, WORKERS_HELP, limits=NOT_NEGATIVE, is_saved=False),
    cache_gb=Option(float, "Memory for decoded images, per machine.", 2.0, NOT_NEGATIVE),
    cache_dir=Option(
        str, "A folder for decoded images, which ranks, runs and trials share. Default: none.",
        is_saved=False),
    log_every=Option(int, "Steps between lines of metrics.jsonl.", 10, COUNT),
    log_to=choice(("none", "tensorboard"), "Also write the metrics to RUN/tensorboard.", "none"),
    checkpoint_every=Option(int, "Steps between checkpoints.", limits=COUNT),
    checkpoint_minutes=Option(float, "Minutes between checkpoints.", 10.0, POSITIVE),
    keep_checkpoints=Option(int, "Checkpoints to keep.", 2, COUNT),
    stop_after=Option(
        int, "Save and exit at this step; the schedule is unchanged.", limits=COUNT,
        is_saved=False),
)

TRAIN_OPTIONS = (
    METHOD | DATA | SELECTION | AUGMENTATION | BOXES | MODEL | BATCHES | TIME | SAMPLING | HEAD
    | PAIRS | WITHOUT_LABELS | OPTIMIZER | UPDATES | RUNTIME
)
# fmt: on
