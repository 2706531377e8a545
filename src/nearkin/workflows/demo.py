"""The whole job on generated images."""

import tempfile
from pathlib import Path
from typing import Any

from nearkin.data.synthetic import draw_scene, write_beetles, write_scenes
from nearkin.files import PathLike, as_path
from nearkin.galleries.gallery import Gallery
from nearkin.galleries.local.folder import is_gallery
from nearkin.galleries.places import place_of
from nearkin.progress import log
from nearkin.runs.run_folder import RunFolder
from nearkin.seeds import generator
from nearkin.workflows.train import train
from nearkin.workflows.train_detector import train_detector

_BEETLES = 300
_PHOTOS = 12
_SIZE = 48
_ENROLLED = range(_BEETLES, _BEETLES + 40)  # none of them trained
_STRANGERS = range(_ENROLLED.stop, _ENROLLED.stop + 20)
_RATE = 0.05
_SCENES = 40
_IN_THE_PHOTO = [*_ENROLLED[:6], _STRANGERS[0]]


def demo(out: PathLike = "runs/demo") -> dict[str, Any]:
    """Train a small model from random weights on synthetic beetles, then enrol and name others.

    Returns `train`'s summary. Its `gallery` says how the naming went, and its `whole_photo` has
    the `results` for a photo of several beetles, and the `picture` that shows them.
    """
    RunFolder(as_path("out", out)).check_usable()
    log.info(f"Drawing {_BEETLES} synthetic beetles, {_PHOTOS} pictures of each.")
    with tempfile.TemporaryDirectory() as folder:
        table = write_beetles(Path(folder) / "synthetic-beetles", range(_BEETLES), _PHOTOS, _SIZE)
        summary = train(
            table,
            out,
            backbone="test_resnet",
            weights="none",
            size=_SIZE,
            dim=64,
            augment="drawings",
            epochs=8,
            lr=5e-3,
            holdout=0.2,
        )
    named = _enrol_and_identify(Path(out))
    whole_photo = _find_and_identify(Path(out, "whole-photos"), Gallery.open(named["folder"]))
    return {**summary, "synthetic": True, "gallery": named, "whole_photo": whole_photo}


def _enrol_and_identify(run: Path) -> dict[str, Any]:
    """Each enrolled beetle's last picture is kept back, as a new photo of it."""
    pictures, folder = run / "beetles", run / "gallery"
    write_beetles(pictures / "known", _ENROLLED, _PHOTOS, _SIZE)
    write_beetles(pictures / "strangers", _STRANGERS, 1, _SIZE)
    files = sorted(pictures.glob("known/*/*.jpg"))
    new_photos = files[_PHOTOS - 1 :: _PHOTOS]
    enrolled = sorted(set(files) - set(new_photos))

    gallery = Gallery.open(folder) if is_gallery(folder) else Gallery.create(folder, run)
    gallery.add(enrolled, labels=[file.parent.name for file in enrolled])
    info = gallery.calibrate(false_accept_rate=_RATE)
    known = gallery.identify(new_photos, k=1)
    strangers = gallery.identify(sorted(pictures.glob("strangers/*/*.jpg")), k=1)
    named = [each for each in known if each["label"] == Path(each["path"]).parent.name]
    turned_away = [each for each in strangers if each["label"] is None]
    return {
        **info,
        "folder": str(folder),
        "known_photos": len(known),
        "named": len(named),
        "strangers": len(strangers),
        "turned_away": len(turned_away),
        "examples": named[:1] + turned_away[:1],
    }


def _find_and_identify(folder: Path, of_crops: Gallery) -> dict[str, Any]:
    """A copy of the gallery gets a detector, and names each beetle in a photo of several."""
    log.info(f"Drawing {_SCENES} photos of several beetles, to train a detector on.")
    scenes = write_scenes(folder / "scenes", range(_BEETLES), _SCENES)
    detector, photo = folder / "detector", folder / "beetles.jpg"
    train_detector(
        scenes, detector, backbone="test_resnet", weights="none", size=144, steps=150, collages=0
    )
    if not place_of(folder / "gallery").holds_gallery():
        of_crops.copy(folder / "gallery")
    gallery = Gallery.open(folder / "gallery")
    gallery.add([], detector=detector)
    draw_scene(_IN_THE_PHOTO, 0, generator("demo"))[0].save(photo, quality=95)
    results = gallery.identify(photo, k=1, draw=folder / "named")
    return {"results": results, "picture": str(folder / "named" / photo.name)}
