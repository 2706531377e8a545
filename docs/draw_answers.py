"""Draw the README's picture from the demo's gallery: python docs/draw_answers.py runs/demo"""

import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import nearkin
from nearkin.data.synthetic import write_beetles

CANDIDATES = 3
VERDICT_WIDTH = 1.9  # in photos
NAMED, UNKNOWN = "#1a7f37", "#9a6700"


def sharp_copy(photo: str) -> Image.Image:
    """The demo's photos are tiny, so draw the same one again, larger."""
    path = Path(photo)
    beetle = int(path.parent.name.removeprefix("beetle-"))
    with tempfile.TemporaryDirectory() as folder:
        write_beetles(Path(folder), range(beetle, beetle + 1), int(path.stem) + 1, size=128)
        return Image.open(Path(folder, *path.parts[-2:])).convert("RGB")


def choose_answers(run: Path) -> list[dict]:
    """The first two known beetles that are named right, and the first stranger turned away."""
    gallery = nearkin.Gallery.open(run / "gallery")
    new_photos = [max(folder.iterdir()) for folder in sorted(run.glob("beetles/known/*/"))]
    known = gallery.identify(new_photos, k=CANDIDATES)
    strangers = gallery.identify(sorted(run.glob("beetles/strangers/*/*.jpg")), k=CANDIDATES)
    named = [each for each in known if each["label"] == Path(each["path"]).parent.name]
    return [*named[:2], next(each for each in strangers if each["label"] is None)]


def draw(answers: list[dict]) -> plt.Figure:
    figure, rows = plt.subplots(
        len(answers),
        2 + CANDIDATES,
        figsize=(7.6, 4.6),
        width_ratios=[1, VERDICT_WIDTH] + [1] * CANDIDATES,
        layout="constrained",
    )
    for (photo, verdict, *others), answer in zip(rows, answers, strict=True):
        photo.imshow(sharp_copy(answer["path"]))
        verdict.set_box_aspect(1 / VERDICT_WIDTH)  # as tall as the photos, so the titles line up
        colour = NAMED if answer["label"] else UNKNOWN
        name = answer["label"] or "unknown"
        verdict.text(0.02, 0.5, f"→  {name}", color=colour, size=15, weight="bold", va="center")
        for axes, candidate in zip(others, answer["candidates"], strict=True):
            axes.imshow(sharp_copy(candidate["path"]))
            caption = f"{candidate['label']}  {candidate['score']:.2f}"
            axes.text(
                0.5, -0.04, caption, size=8.5, ha="center", va="top", transform=axes.transAxes
            )
    for axes in rows.flat:
        axes.axis("off")
    for column, title in {
        0: "A new photo",
        1: "The answer",
        3: "The nearest known beetles",
    }.items():
        rows[0, column].set_title(title, size=11)
    return figure


if __name__ == "__main__":
    picture = Path(__file__).with_name("answers.png")
    draw(choose_answers(Path(sys.argv[1]))).savefig(picture, dpi=100)
