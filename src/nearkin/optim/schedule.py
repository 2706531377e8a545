"""The learning-rate schedule."""

import math

# Adam's first updates are nearly the gradient's sign. At full rate they damage pretrained weights
# and amplify rounding.
_FEWEST_WARMUP_STEPS = 25


def warmup_cosine(step: int, total_steps: int, warmup: float, floor: float = 0.0) -> float:
    """The share of the peak rate for a step counted from 0.

    It rises linearly for the share `warmup` of the steps, then follows half a cosine down towards
    `floor`. Unless `warmup` is 0 the peak takes at least 25 steps, so a very short run stays below.
    """
    rising, height = round(warmup * total_steps), 1.0
    if warmup and rising < _FEWEST_WARMUP_STEPS:
        rising = max(rising, min(_FEWEST_WARMUP_STEPS, math.ceil(total_steps / 2)))
        height = rising / _FEWEST_WARMUP_STEPS
    if step < rising:
        return height * (step + 1) / rising
    progress = min(1.0, (step - rising) / max(1, total_steps - rising))
    return height * (floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2)
