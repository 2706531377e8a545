"""How long the server's page takes, with a small and a large gallery. See docs/results/review.md.

    python benchmarks/review_page.py MODEL [--keep DIR]

The galleries hold made-up vectors as wide as MODEL's, each with a thumbnail. It needs Chromium.
"""

import argparse
import io
import logging
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import nearkin
from harness import add_keep, print_row, runs_folder, timed
from kmeans_data import unit
from nearkin.data.catalog import Record
from nearkin.galleries.backend import Entry, NewImages
from nearkin.galleries.reviewing.keeping import Waiting, as_images
from nearkin.galleries.reviewing.notes import Note

SIZES = ((100, 50), (10_000, 5000))  # identities, and photos to review
IMAGES_EACH = 3
REPEATS = 5
IS_IDLE = "() => !document.querySelector('[aria-busy=true]')"


def build(folder: Path, model: Path, identities: int, waiting: int) -> None:
    """A third of the waiting photos show strangers."""
    gallery, random = nearkin.Gallery.create(folder, model), np.random.default_rng(0)
    gallery.calibrate(details="off")
    centres = random.normal(size=(identities * 3 // 2, gallery.info()["dim"]))
    Image.effect_noise((192, 192), 20).save(file := io.BytesIO(), "JPEG")
    thumbnail = file.getvalue()

    def photos_of(owners: np.ndarray) -> np.ndarray:
        vectors = centres[owners] + random.normal(0, 0.8, (len(owners), centres.shape[1]))
        return unit(vectors).astype(np.float32)

    owners = np.arange(identities).repeat(IMAGES_EACH)
    entries = [Entry(Record("", f"thing {owner:05}")) for owner in owners]
    with gallery._changing("add") as change:
        change.add(NewImages(entries, photos_of(owners), {"thumbnail": [thumbnail] * len(owners)}))
    owners = random.integers(len(centres), size=waiting)
    nearest = (owners % identities * IMAGES_EACH).tolist()
    notes = (Note(confidence=random.random(), nearest=each, is_given=True) for each in nearest)
    photos = [
        Waiting(Entry(Record(""), "", random.bytes(16).hex()), vector, thumbnail, None, note)
        for vector, note in zip(photos_of(owners), notes, strict=True)
    ]
    with gallery._backend.change("queue") as change:
        change.set_aside("review", as_images(photos))


@contextmanager
def serving(gallery: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "nearkin", "serve", gallery, "--port=0", "--keep-for-review"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(filter(None, (re.search("http://.*/", line) for line in server.stderr)))[0]
        finally:
            server.terminate()


def work_in(page: Page, address: str) -> dict[str, list[float]]:
    """Each step's seconds, until its outcome shows and nothing is busy."""
    seconds = defaultdict(list)

    def step(name: str, act: Callable[[], object], outcome: str) -> None:
        def until_done() -> None:
            act()
            page.wait_for_function(f"() => ({outcome}) && ({IS_IDLE})()")

        seconds[name].append(timed(until_done)[1])

    def shows(selector: str, text: str = "") -> str:
        return f"document.querySelector('{selector}')?.textContent.includes('{text}')"

    step("Opening the page", lambda: page.goto(address), shows("#holdings", "identities"))
    to_review = page.locator("a[href='#review']").click
    step("The first case, after the server starts", to_review, shows(".case"))
    for _ in range(REPEATS):
        for name, key, said in (("Confirming", "1", "Enrolled"), ("Discarding", "d", "Discarded")):
            press = lambda key=key: page.keyboard.press(key)  # noqa: E731
            step(f"{name} a case, until the next shows", press, shows("#message", said))
    to_list = page.locator("a[href='#identities']").click
    step("Listing the identities", to_list, shows(".identity"))
    for number in range(REPEATS):
        name = f"thing 0009{number}"
        step("Finding one", lambda name=name: page.fill("#find", name), shows("#found", name))
        step("Opening it", page.locator("summary").click, shows(".identity img"))
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    add_keep(parser)
    arguments = parser.parse_args()
    logging.getLogger("nearkin").setLevel(logging.ERROR)
    columns = []
    with runs_folder(arguments.keep) as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for identities, waiting in SIZES:
            if not (gallery := folder / str(identities)).exists():
                build(gallery, arguments.model, identities, waiting)
            with serving(gallery) as address:
                columns.append(work_in(browser.new_page(), address))
    print_row("Step", *(f"{identities:,} and {waiting:,}" for identities, waiting in SIZES))
    for name in columns[0]:
        print_row(name, *(f"{1000 * median(column[name]):,.0f} ms" for column in columns))


if __name__ == "__main__":
    main()
