"""Small galleries that need no training, and ways to harm them."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from nearkin import Gallery, NearkinError
from nearkin.galleries.backend import ATTACHMENTS
from nearkin.galleries.local.backend import LocalBackend

STORED = Path(__file__).parent / "fixtures/version-1"
MODEL, SIMILAR_MODEL = STORED / "int8.onnx", STORED / "float32.onnx"
PHOTOS = [sorted(folder.iterdir()) for folder in sorted((STORED / "images").iterdir())]
QUERIES = np.eye(16)


def noise(seed, side=32):
    """The bytes of a picture that is like no other, and cannot be compressed."""
    pixels = np.random.default_rng(seed).integers(256, size=(side, side, 3), dtype=np.uint8)
    pixels[: side // 2] //= 2  # or it would count as blank
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def files_of(folder):
    """Each file's bytes, by its path within the folder."""
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(p.relative_to(folder)): p.read_bytes() for p in found if p.name != ".lock"}


def stored_images(folder):
    """By id, all that the gallery holds of each image and stranger."""

    def read(view):
        ids = np.concatenate([view.ids(), view.strangers()])
        attached = [view.attachments(kind, ids) for kind in ATTACHMENTS[:2]]
        parts = zip(view.entries(ids), map(bytes, view.vectors(ids)), *attached, strict=True)
        return dict(zip(ids.tolist(), parts, strict=True))

    return LocalBackend.open(folder).read(read)


def answers_of(folder):
    """What each way of asking gives, or "refused"."""
    questions = {
        "info": lambda gallery: gallery.info(),
        "labels": lambda gallery: gallery.labels(),
        "items": lambda gallery: gallery.items(),
        "label": lambda gallery: gallery.items("Dot"),
        "nearest": lambda gallery: np.round(gallery.nearest(QUERIES), 4).tolist(),
        "north": lambda gallery: gallery.nearest(QUERIES, where={"farm": "north"})[1].tolist(),
        "identify": lambda gallery: [
            (answer["label"], [(c["label"], c["id"]) for c in answer["candidates"]])
            for answer in gallery.identify([own[2] for own in PHOTOS])
        ],
    }
    answers, gallery = {}, Gallery.open(folder)
    for name, ask in questions.items():
        try:
            answers[name] = ask(gallery)
        except NearkinError:
            answers[name] = "refused"
    return answers


def is_right_or_refused(answers, right):
    return all(answer in (right[name], "refused") for name, answer in answers.items())


def zero(path, start, length):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(min(length, path.stat().st_size - start)))


HARMS = {
    "deleted": lambda path: path.unlink(),
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: zero(path, path.stat().st_size // 3, path.stat().st_size // 4 + 1),
}


def follow_advice(folder):
    """Run what `check` advises. Returns the folder that is then the gallery, and what was lost."""
    gallery = Gallery.open(folder)
    advice = " ".join(each["advice"] for each in gallery.check()["damage"])
    if "--salvage" in advice:
        before, new = files_of(folder), folder.with_name(f"{folder.name} salvaged")
        shutil.rmtree(new, ignore_errors=True)
        lost = gallery.copy(new, salvage=True)["lost"]
        assert before.items() <= files_of(folder).items()
        return new, lost
    if "gallery reindex" in advice:
        gallery.reindex()
    return folder, []
