"""One small scene, as each annotation tool would export it.

Every frame is 64 × 32, with two flat grey things in it. A thing's shade says who it is, so a crop
is right if it is 16 × 16 and all of one shade.
"""

import csv
import io
import json

import numpy as np
from PIL import Image

from nearkin.data.images.resizing import load_thumbnail

NAMES = ("ash", "elm", "oak")
FRAMES = ((0, 1), (1, 2), (2, 0))  # who is on the left and on the right
WHO = [who for frame in FRAMES for who in frame]
LABELS = [NAMES[who] for who in WHO]


def things(number):
    """Who is in a frame, each with [x, y, w, h]."""
    return [(who, [8 + 32 * side, 8, 16, 16]) for side, who in enumerate(FRAMES[number])]


def frame(number=None, *, first=0, sideways=False):
    """A PNG file. Without a number there is nothing in it."""
    image, exif = Image.new("L", (64, 32)), Image.Exif()
    for who, (x, y, w, h) in [] if number is None else things(number):
        image.paste(10 * (first + who + 1), (x, y, x + w, y + h))
    if sideways:
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    image.save(buffer := io.BytesIO(), "PNG", **({"exif": exif} if sideways else {}))
    return buffer.getvalue()


def frames(pattern, start=0, **options):
    return {pattern.format(start + n): frame(n, **options) for n in range(len(FRAMES))}


def shown(catalog):
    """Who each crop shows, or None for a crop that is not one whole thing."""
    crops = (np.asarray(load_thumbnail(catalog.image(row), 99)) for row in range(len(catalog)))
    return [
        int(crop.min()) // 10 - 1 if crop.shape[:2] == (16, 16) and not np.ptp(crop) else None
        for crop in crops
    ]


def shares(box, whole=1):
    return [whole * value / side for value, side in zip(box, (64, 32, 64, 32), strict=True)]


def corners(box):
    x, y, w, h = box
    return [[x, y], [x + w, y], [x + w, y + h], [x, y + h]]


def coco(name="{}.png", image=None, annotation=None, categories=NAMES, **more):
    """`image(number)` and `annotation(who, box)` give keys to add or replace."""
    images = [
        {"id": n, "file_name": name.format(n), "width": 64, "height": 32}
        | (image(n) if image else {})
        for n in range(len(FRAMES))
    ]
    annotations = [
        {"image_id": n, "category_id": who % len(categories), "bbox": box}
        | (annotation(who, box) if annotation else {})
        for n in range(len(FRAMES))
        for who, box in things(n)
    ]
    kinds = [{"id": n, "name": name} for n, name in enumerate(categories)]
    document = {"images": images, "annotations": annotations, "categories": kinds}
    return json.dumps({key: value + more.get(key, []) for key, value in document.items()})


def centre_line(who, box):
    x, y, w, h = box
    return [who, *shares([x + w / 2, y + h / 2, w, h])]


def yolo(pattern, line=centre_line):
    return {
        pattern.format(n): "".join(" ".join(map(str, line(*each))) + "\n" for each in things(n))
        for n in range(len(FRAMES))
    }


def voc_object(who, box, start=1):
    x, y, w, h = box
    sides = {"xmin": x + start, "ymin": y + start, "xmax": x + w, "ymax": y + h}
    own = "".join(f"<{side}>{value}</{side}>" for side, value in sides.items())
    head = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    return f"<name>{NAMES[who]}</name><difficult>0</difficult>{head}<bndbox>{own}</bndbox>"


def voc(pattern, thing=voc_object, size=(64, 32)):
    start = "<annotation><filename>old name.jpg</filename>"
    start += "<size><width>{}</width><height>{}</height></size>".format(*size)
    return {
        pattern.format(n): start
        + "".join(f"<object>{thing(*each)}</object>" for each in things(n))
        + "</annotation>"
        for n in range(len(FRAMES))
    }


def cvat_sides(box):
    x, y, w, h = box
    return f'xtl="{x}.00" ytl="{y}.00" xbr="{x + w}.00" ybr="{y + h}.00"'


def cvat_box(who, box):
    return (
        f'<box label="tree" {cvat_sides(box)}><attribute name="ID">{NAMES[who]}</attribute></box>'
    )


def cvat_images(name="{}.png", shape=cvat_box, about="", more=""):
    images = (
        f'<image id="{n}" name="{name.format(n)}" width="64" height="32" {about}>'
        + "".join(shape(*each) for each in things(n))
        + "</image>"
        for n in range(len(FRAMES))
    )
    return f"<annotations><version>1.1</version>{''.join(images)}{more}</annotations>"


def cvat_tracks(labels=("tree",) * 3, about="", start=0, step=1):
    """Where a thing is out of sight, its track has a box that says so."""
    tracks = []
    for who, label in enumerate(labels):
        tracks.append(f'<track id="{who}" label="{label}" {about}>')
        for n in range(len(FRAMES)):
            box = dict(things(n)).get(who)
            sides = cvat_sides(box or [0, 0, 5, 5])
            tracks.append(f'<box frame="{start + step * n}" outside="{int(not box)}" {sides}/>')
        tracks.append("</track>")
    return "".join(tracks)


def cvat_task(name, size=3, more=""):
    return f"<task><id>{name}</id><name>{name}</name><size>{size}</size>{more}</task>"


def cvat_video(meta, tracks):
    return f"<annotations><meta>{meta}</meta>{tracks}</annotations>"


def rectangle(who, box):
    return [{"label": NAMES[who], "points": corners(box)[::-2], "shape_type": "rectangle"}]


def labelme(pattern, shapes=rectangle, image="{}.png"):
    return {
        pattern.format(n): json.dumps(
            {
                "shapes": [shape for each in things(n) for shape in shapes(*each)],
                "imagePath": image.format(n),
                "imageData": None,
            }
        )
        for n in range(len(FRAMES))
    }


def mot(end="1,1,1.0", separator=","):
    rows = ([n + 1, who + 1, *box] for n in range(len(FRAMES)) for who, box in things(n))
    return "".join(f"{','.join(map(str, row))},{end}\n" for row in rows).replace(",", separator)


def region(who, box):
    sides = dict(zip(("x", "y", "width", "height"), shares(box, 100), strict=True))
    return sides | {"rotation": 0, "rectanglelabels": [NAMES[who]]}


SIZE = {"original_width": 64, "original_height": 32}


def studio_tasks(address="/data/upload/1/0a1b2c3d-{}.png", results=None):
    """The full form. `results(who, box)` gives each control's name and value."""
    results = results or (lambda who, box: {"label": region(who, box)})
    return [
        {
            "id": n,
            "data": {"image": address.format(n)},
            "annotations": [
                {
                    "result": [
                        {"id": f"r{who}", "from_name": name, "value": value, **SIZE}
                        for who, box in things(n)
                        for name, value in results(who, box).items()
                    ]
                }
            ],
        }
        for n in range(len(FRAMES))
    ]


def studio_short(cell=lambda regions: regions):
    return [
        {
            "image": f"/data/upload/1/0a1b2c3d-{n}.png",
            "id": n,
            "label": cell([region(*each) | SIZE for each in things(n)]),
            "annotator": 1,
            "annotation_id": n,
        }
        for n in range(len(FRAMES))
    ]


def table(rows, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), rows[0], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
