"""Reading COCO files of growing size, beside parsing their JSON; and refusing hostile XML.

python benchmarks/annotations.py [BOXES …]
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

from harness import isolated, peak_gb
from nearkin.data.readers import read_listing
from nearkin.errors import InputError

BOXES_PER_IMAGE = 8
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
HOSTILE = {
    "entities": f'<!DOCTYPE annotations [<!ENTITY e0 "x">{ENTITIES}]><annotations>&e12;',
    "a million deep": "<annotations>" + "<a>" * 10**6 + "</a>" * 10**6 + "</annotations>",
}


def write_coco(path: Path, boxes: int) -> None:
    draw = random.Random(0)
    images = [
        {"id": n, "file_name": f"{n:09}.jpg", "width": 640, "height": 480}
        for n in range(boxes // BOXES_PER_IMAGE)
    ]
    annotations = [
        {
            "id": n,
            "image_id": draw.randrange(len(images)),
            "category_id": draw.randrange(1000),
            "bbox": [round(draw.uniform(2, 200), 2) for _ in range(4)],
            "iscrowd": 0,
        }
        for n in range(boxes)
    ]
    categories = [{"id": n, "name": f"product {n}"} for n in range(1000)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    path.write_text(json.dumps(document))


def cost(path: Path, only_parse: bool) -> tuple[int, float, float]:
    """The boxes that were read, CPU seconds, and the GB added to the peak."""
    before, started = peak_gb(), time.process_time()
    if only_parse:
        boxes = len(json.loads(path.read_text())["annotations"])
    else:
        boxes = read_listing(path, aloud=False).catalog.num_boxes
    return boxes, time.process_time() - started, peak_gb() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("boxes", type=int, nargs="*", default=[250_000, 1_000_000])
    sizes = parser.parse_args().boxes
    with tempfile.TemporaryDirectory() as folder:
        for boxes in sizes:
            isolated(write_coco, path := Path(folder, "boxes.json"), boxes)
            for name, only_parse in (("json.loads", True), ("nearkin", False)):
                found, seconds, gb = isolated(cost, path, only_parse)
                print(
                    f"{found:>9,} boxes, {name:<10} {seconds:6.1f} CPU s {gb:5.2f} GB", flush=True
                )
        for name, text in HOSTILE.items():
            (path := Path(folder, "annotations.xml")).write_text(text)
            started = time.process_time()
            try:
                read_listing(path, aloud=False)
            except InputError as error:
                print(f"XML, {name}: refused in {time.process_time() - started:.3f} CPU s. {error}")


if __name__ == "__main__":
    main()
