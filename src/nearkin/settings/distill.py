"""Every flag of `nearkin distill`: its own, and the sections of `train` that it uses."""

from nearkin.settings.compress import CHECKING
from nearkin.settings.train import (
    AUGMENTATION,
    BATCHES,
    DATA,
    MODEL,
    OPTIMIZER,
    RUNTIME,
    SAMPLING,
    SELECTION,
    UPDATES,
)
from nearkin.settings.values import COUNT, NOT_NEGATIVE, POSITIVE, SHARE, Option, section

# fmt: off
_DISTILLATION = section(
    "distillation",
    teacher_views=Option(
        int, "Let the teacher embed only this many views of each image, and replay them. "
        "Default: new views at every step.", limits=COUNT),
    label_weight=Option(
        float, "The weight of the loss on labels, where there are any; 0 ignores them.", 0.1,
        NOT_NEGATIVE),
    cell_weight=Option(
        float, "The weight of the loss on the teacher's feature map; 0 turns it off. Default: 4, "
        "where both models offer feature maps.", limits=NOT_NEGATIVE),
    mixup=Option(float, "The share of views that are blended with another image.", 1.0, SHARE),
)
_LENGTH = section(
    "batches", epochs=Option(float, "Length in epochs. Default: 30.", limits=POSITIVE))
# fmt: on
_SELECTION = {name: SELECTION[name] for name in ("validate_every", "keep")}
# fmt: off
DISTILL_OPTIONS = (
    _DISTILLATION | DATA | CHECKING | _SELECTION | AUGMENTATION | MODEL | BATCHES | _LENGTH
    | SAMPLING | OPTIMIZER | UPDATES | RUNTIME
)
# fmt: on
