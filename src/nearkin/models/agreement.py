"""Whether a model that imitates another has earned the right to search that one's gallery."""

from typing import TypedDict


class Agreement(TypedDict, total=False):
    """As a model file stores it. The figures of retrieval need labels."""

    images: int
    is_held_out: bool
    cosine_to_original: float
    neighbors_kept: float
    neighbors_found: float
    recall_at_1: float
    map: float
    original_recall_at_1: float
    is_loss_beyond_noise: bool
    inherited: "Agreement | None"


UNMEASURED = Agreement(images=0)  # of a model that is saved before its run has ended

_LEAST_COSINE = 0.9
_LEAST_NEIGHBORS = 0.6
_MOST_RECALL_LOST = 0.05


def doubt_about(agreement: Agreement | None) -> str | None:
    """A sentence with the figures, if they fall short. See docs/reference/formats.md."""
    if agreement is None:
        return None
    opening = "The smaller model is not shown to be fit for its original's gallery:"
    if not agreement["images"]:
        return f"{opening} it was saved before its run had measured that."
    if _falls_short(agreement):
        return f"The smaller model is not fit for its original's gallery: {in_words(agreement)}."
    if not agreement["is_held_out"]:
        return f"{opening} {in_words(agreement)}, but new images may agree less."
    if doubt_about(agreement.get("inherited")):
        return f"{opening} it imitates a model that is not. {doubt_about(agreement['inherited'])}"
    return None


def doubt_between(one: Agreement | None, other: Agreement | None) -> str | None:
    """Why two models with one `space_id` may not share a gallery."""
    if one == other:  # a model always fits its own vectors
        return None
    for copy, original in ((one, other), (other, one)):
        if copy is not None and copy.get("inherited") == original:
            return doubt_about({**copy, "inherited": None})
    return doubt_about(one) or doubt_about(other)


def in_words(agreement: Agreement) -> str:
    kind = "images that it never trained on" if agreement["is_held_out"] else "training images"
    text = (
        f"on {agreement['images']:,} {kind}, its cosine to the original is "
        f"{agreement['cosine_to_original']:.3f}, and in that gallery it finds "
        f"{agreement['neighbors_found']:.0%} of the original's nearest neighbours"
    )
    if "recall_at_1" not in agreement:
        return text
    return (
        f"{text}, with a Recall@1 of {agreement['recall_at_1']:.1%} where the original has "
        f"{agreement['original_recall_at_1']:.1%}"
    )


def _falls_short(agreement: Agreement) -> bool:
    lost = agreement.get("original_recall_at_1", 0) - agreement.get("recall_at_1", 0)
    return bool(
        not agreement["cosine_to_original"] >= _LEAST_COSINE
        or agreement["neighbors_found"] < _LEAST_NEIGHBORS
        or (lost > _MOST_RECALL_LOST and agreement["is_loss_beyond_noise"])
    )
