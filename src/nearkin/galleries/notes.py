"""What the rest of a gallery reads in the notes of a review, each of which is a JSON object.

`time` is when the photo came, and `reviewed` when it was enrolled, in seconds since 1970. `named`
is the id of the image whose label it was given.
"""

import json

from nearkin.galleries.backend import Integers, Json, View


def notes_of(view: View, ids: Integers) -> list[Json]:
    """Empty where there is none."""
    return [json.loads(note) if note else {} for note in view.attachments("note", ids)]


def review_times(view: View) -> dict[int, float]:
    """By id, of the enrolled images that came through a review."""
    ids = view.ids()
    ids = ids[view.has("note", ids)]
    noted = zip(ids.tolist(), notes_of(view, ids), strict=True)
    return {number: note["reviewed"] for number, note in noted if "reviewed" in note}
