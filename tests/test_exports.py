"""What annotation tools export: each gives the same things, names and parts."""

import io
import json

import openpyxl
import pytest

import exported_data as made
import nearkin
from exported_data import LABELS, NAMES, WHO, coco, corners, frame, frames, shares, shown, voc, yolo
from nearkin import InputError
from small_data import column, read, said, tar, write, zipped

IMAGES = frames("images/{}.png")
YAML = "path: /gone/set\ntrain: images\nnames: [ash, elm, oak]"


def flat(points):
    return [value for point in points for value in point]


def outline(who, box):
    return [who, *flat((x / 64, y / 32) for x, y in corners(box))]


def pieces(who, box):
    a, b, c, d = corners(box)
    own = {"label": NAMES[who], "shape_type": "polygon", "group_id": who}
    dot = {"label": "eye", "shape_type": "point", "points": [a]}
    return [own | {"points": [a, b, [a[0], 12]]}, own | {"points": [c, d, [a[0], 20]]}, dot]


def circle(who, box):
    x = box[0] + 8
    return [{"label": NAMES[who], "shape_type": "circle", "points": [[x, 16], [x, 24]]}]


def turned_region(who, box):
    """A quarter turn about its first corner, which is then at the top right."""
    return {"label": made.region(who, [box[0] + 16, *box[1:]]) | {"rotation": 90}}


def named_region(who, box):
    drawn = made.region(who, box)
    del drawn["rectanglelabels"]
    return {"kind": drawn | {"rectanglelabels": ["tree"]}, "name": drawn | {"text": [NAMES[who]]}}


def cvat_shape(who, box):
    x, y = box[:2]
    return [
        f'<ellipse label="ash" cx="{x + 8}" cy="16" rx="8" ry="8" rotation="30"/>',
        f'<mask label="elm" rle="0, 256" left="{x}" top="{y}" width="16" height="16"/>',
        f'<polygon label="oak" points="{";".join(f"{a},{b}" for a, b in corners(box))}"/>',
    ][who]


def with_skips():
    tasks = made.studio_tasks()
    tasks[0]["annotations"] = [{"result": []}, *tasks[0]["annotations"]]
    tasks[1]["annotations"].append({"result": [], "was_cancelled": True})
    return json.dumps([*tasks, {"data": {"image": "later.png"}, "annotations": []}])


def camtrap():
    media = [{"mediaID": n, "filePath": f"images/{n}.png", "fileName": "x"} for n in range(3)]
    seen = [
        {"observationID": 0, "mediaID": n, "eventID": n, "individualID": NAMES[who]}
        | dict(zip(("bboxX", "bboxY", "bboxWidth", "bboxHeight"), shares(box), strict=True))
        for n in range(3)
        for who, box in made.things(n)
    ]
    tables = {"media.csv": made.table(media), "observations.csv": made.table(seen)}
    return IMAGES | tables | {"datapackage.json": "{}"}


# Each export's files, and the one of them that may be DATA in place of the folder.
EXPORTS = {
    "coco": (IMAGES | {"result.json": coco()}, "result.json"),
    "coco beside images/PART": (
        frames("images/val2017/{}.png")
        | frames("images/other/{}.png", first=9)
        | {"annotations/instances_val2017.json": coco()}
        | {"annotations/captions_val2017.json": '{"images":[],"annotations":[{"caption":""}]}'},
        "annotations/instances_val2017.json",
    ),
    "coco with numbers as text": (
        IMAGES
        | {
            "set.json": coco(
                image=lambda n: {"id": str(n), "path": None, "width": "64", "label": None},
                annotation=lambda who, box: {"category_id": f"{who}.0", "bbox": [*map(str, box)]},
            )
        },
        "set.json",
    ),
    "coco of outlines": (
        IMAGES
        | {
            "a.json": coco(annotation=lambda _, b: {"bbox": [], "segmentation": [flat(corners(b))]})
        },
        "a.json",
    ),
    "coco from Windows": (
        IMAGES | {"a.json": coco("..\\..\\store\\{}.png").encode("utf-16")},
        "a.json",
    ),
    "coco with crowds and slips": (
        IMAGES
        | {
            "a.json": coco(
                annotations=[
                    {"image_id": 0, "category_id": 0, "bbox": [0, 0, 60, 30], "iscrowd": 1},
                    {"image_id": 0, "category_id": 0, "bbox": [0, 0, 0, 0]},
                ]
            )
        },
        "a.json",
    ),
    "coco of photos stored sideways": (
        frames("images/{}.png", sideways=True) | {"a.json": coco()},
        "a.json",
    ),
    "yolo": (IMAGES | yolo("labels/{}.txt") | {"data.yaml": YAML}, "data.yaml"),
    "yolo beside the images": (
        frames("{}.png") | yolo("{}.txt") | {"classes.txt": "ash\r\nelm\r\noak\r\n"},
        None,
    ),
    "yolo with its settings apart": (
        IMAGES | yolo("labels/{}.txt") | {"settings/a.yaml": YAML.replace("/gone/set", "..")},
        "settings/a.yaml",
    ),
    "yolo outlines": (IMAGES | yolo("labels/{}.txt", outline) | {"set.yml": YAML}, "set.yml"),
    "yolo keypoints": (
        IMAGES
        | yolo("labels/{}.txt", lambda *each: [*made.centre_line(*each), 0.1, 0.1, 0.9, 0.9])
        | {"data.yaml": YAML + "\nkpt_shape: [2, 2]"},
        "data.yaml",
    ),
    "yolo with confidences": (
        IMAGES
        | yolo("labels/{}.txt", lambda *each: [*made.centre_line(*each), 0.93])
        | {"classes.txt": "\n".join(NAMES)},
        None,
    ),
    "darknet": (
        frames("obj_train_data/{}.png")
        | yolo("obj_train_data/{}.txt")
        | {"obj.names": "\n".join(NAMES), "train.txt": "data/obj_train_data/0.png"}
        | {"obj.data": "classes = 3\ntrain = data/train.txt\nnames = data/obj.names"},
        "obj.data",
    ),
    "voc": (
        frames("VOC/JPEGImages/{}.png")
        | frames("VOC/SegmentationClass/{}.png", first=9)
        | voc("VOC/Annotations/{}.xml"),
        None,
    ),
    "voc from 0": (
        frames("{}.png") | voc("{}.xml", lambda *each: made.voc_object(*each, start=0.001)),
        None,
    ),
    "cvat": (IMAGES | {"annotations.xml": made.cvat_images()}, "annotations.xml"),
    "cvat shapes of a video's frames": (
        frames("images/default/frame_{:06}.PNG")
        | {"annotations.xml": made.cvat_images("frame_{:06}", cvat_shape, 'subset="default"')},
        "annotations.xml",
    ),
    "labelme": (frames("monday/{}.png") | made.labelme("monday/{}.json"), None),
    "labelme circles, kept apart": (
        IMAGES | made.labelme("work/of {}.json", circle, "..\\images\\{}.png"),
        None,
    ),
    "labelme pieces": (frames("{}.png") | made.labelme("{}.json", pieces), None),
    "label studio": (IMAGES | {"a.json": with_skips()}, "a.json"),
    "label studio, turned": (
        frames("my photos/{}.png")
        | {
            "a.json": json.dumps(
                made.studio_tasks("/data/local-files/?d=srv/my%20photos/{}.png", turned_region)
            )
        },
        "a.json",
    ),
    "label studio with a name for each region": (
        IMAGES | {"a.json": json.dumps(made.studio_tasks(results=named_region))},
        "a.json",
    ),
    "label studio, short": (IMAGES | {"a.json": json.dumps(made.studio_short())}, "a.json"),
    "label studio's table": (
        IMAGES | {"annotations.csv": made.table(made.studio_short(json.dumps), delimiter=";")},
        "annotations.csv",
    ),
    "camtrap dp": (camtrap(), "datapackage.json"),
    "camtrap dp with other spellings": (
        camtrap() | {"observations.csv": camtrap()["observations.csv"].replace("ID", "_Id")},
        "observations.csv",
    ),
    "coco that was pasted": (IMAGES | {"a.json": f"```json\n{coco()}\n```\n"}, "a.json"),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_gives_the_same_crops(name, tmp_path, messages):
    files, file = EXPORTS[name]
    folder = write(tmp_path / "set", files)
    write(tmp_path, {"set.zip": zipped(files), "set.tar": tar(files)})
    for data in [folder, tmp_path / "set.zip", tmp_path / "set.tar", folder / (file or "")]:
        catalog = read(data)
        assert (column(catalog, "label"), shown(catalog)) == (LABELS, WHO), data
    assert not said(messages, "are not the size")


@pytest.mark.parametrize("name", ["coco", "yolo", "cvat", "label studio, short"])
def test_images_that_are_elsewhere(name, tmp_path):
    files, file = EXPORTS[name]
    write(tmp_path / "set", {path: files[path] for path in files.keys() - IMAGES.keys()})
    write(tmp_path, frames("photos/{}.png"))
    for data in (tmp_path / "set", tmp_path / "set" / file):
        assert shown(read(data, images=tmp_path / "photos")) == WHO


def tracked(who, box):
    return {"attributes": {"track_id": who, "occluded": False}}


def voc_track(who, box):
    own = f"<attribute><name>track_id</name><value>{who}</value></attribute>"
    return made.voc_object(who, box).replace(NAMES[who], "tree") + f"<attributes>{own}</attributes>"


def two_folders():
    other = json.loads(coco("b/{}.png", lambda n: {"id": n + 3}, tracked, ["tree"]))
    moved = [each | {"image_id": each["image_id"] + 3} for each in other["annotations"]]
    return coco("a/{}.png", None, tracked, ["tree"], images=other["images"], annotations=moved)


TWO_VIDEOS = {
    "mot": frames("a/img1/{:06}.png", 1)
    | frames("b/img1/frame_{:06}.png", first=3)
    | {"a/gt/gt.txt": made.mot() + "1,7,0,0,9,9,0,7,1", "b/gt/gt.txt": made.mot("1,-1,-1,-1", " ")},
    "mot17's copies": frames("a-DPM/img1/{}.png", 1)
    | frames("a-SDP/img1/{}.png", 1)
    | frames("b-DPM/img1/{}.png", 1, first=3)
    | dict.fromkeys(["a-DPM/gt/gt.txt", "a-SDP/gt/gt.txt", "b-DPM/gt/gt.txt"], made.mot()),
    "coco tasks": frames("a/images/default/{}.png")
    | frames("b/images/default/{}.png", first=3)
    | {
        f"{task}/annotations/instances_default.json": coco(annotation=tracked, categories=["tree"])
        for task in "ab"
    },
    "coco over folders": frames("a/{}.png")
    | frames("b/{}.png", first=3)
    | {"a.json": two_folders()},
    "cvat project": frames("images/Train/frame_{:06}.PNG")
    | frames("images/Test/frame_{:06}.PNG", 3, first=3)
    | {
        "annotations.xml": made.cvat_video(
            f"<project><tasks>{made.cvat_task('a')}{made.cvat_task('b')}</tasks></project>",
            made.cvat_tracks(about='task_id="a" subset="Train"')
            + made.cvat_tracks(about='task_id="b" subset="Test"', start=3),
        )
    },
    "cvat over frames from ffmpeg": frames("a/frames/{:04}.png", 1)
    | frames("b/images/frame_{:06}.png", 1, first=3)
    | {"a/annotations.xml": made.cvat_video(made.cvat_task("clip"), made.cvat_tracks())}
    | {
        "b/annotations.xml": made.cvat_video(
            made.cvat_task("clip", more="<frame_filter>step=5</frame_filter>"),
            made.cvat_tracks(step=5),
        )
    },
    "voc": frames("a/{}.png")
    | frames("b/{}.png", first=3)
    | voc("a/{}.xml", voc_track)
    | voc("b/{}.xml", voc_track),
    "yolo": frames("images/a/{}.png")
    | frames("images/b/{}.png", first=3)
    | yolo("labels/a/{}.txt", lambda who, box: [*made.centre_line(0, box), who])
    | yolo("labels/b/{}.txt", lambda who, box: [*made.centre_line(0, box), who]),
}


@pytest.mark.parametrize("name", TWO_VIDEOS)
@pytest.mark.parametrize("columns", [None, "label=track"])
def test_track_numbers_belong_to_their_video(name, columns, tmp_path):
    catalog = read(write(tmp_path, TWO_VIDEOS[name]), columns=columns)
    assert sorted(shown(catalog)) == sorted([*range(6)] * 2)
    assert len(set(zip(column(catalog, "label"), shown(catalog), strict=True))) == 6
    assert catalog.num_classes == 6


def test_tracks_that_each_have_a_label_go_by_it(tmp_path):
    video = made.cvat_video(made.cvat_task("clip"), made.cvat_tracks(NAMES))
    catalog = read(write(tmp_path, frames("images/frame_{:06}.png") | {"a.xml": video}))
    assert column(catalog, "label") == [NAMES[who] for who in shown(catalog)]


def test_frames_that_could_be_off_by_one_are_refused(tmp_path):
    video = made.cvat_video(made.cvat_task("clip", size=9), made.cvat_tracks())
    with pytest.raises(InputError, match="from 0"):
        read(write(tmp_path, frames("images/frame_{:06}.png", 1) | {"a.xml": video}))


PARTS = {
    "yolo's lists": IMAGES
    | yolo("labels/{}.txt")
    | {"a.txt": "./images/0.png\n/gone/images/1.png", "b.txt": "images/2.png"}
    | {"data.yaml": "train: a.txt\nval: [b.txt]\ntest:\nnames: {0: ash, 1: elm, 2: oak}"},
    "yolo's folders": {
        name.replace("#", "valid" if "2" in name else "train").replace("2", "0"): content
        for name, content in (frames("#/images/{}.png") | yolo("#/labels/{}.txt")).items()
    }
    | {"data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [ash, elm, oak]"},
    "voc": frames("JPEGImages/{}.png")
    | voc("Annotations/{}.xml")
    | {"ImageSets/Main/trainval.txt": "0\n1\n2", "ImageSets/Main/val.txt": "2"}
    | {"ImageSets/Main/oak_test.txt": "0 -1\n1 1"},
    "a column": IMAGES | {"a.json": coco(image=lambda n: {"split": "val" if n > 1 else "train"})},
}


@pytest.mark.parametrize("name", PARTS)
def test_parts(name, tmp_path):
    write(tmp_path, PARTS[name])
    assert (shown(read(tmp_path, "train")), shown(read(tmp_path, "val"))) == (WHO[:4], WHO[4:])


def detections():
    images = [
        {
            "file": f"{NAMES[who]}/{n}.png",
            "detections": [
                {"category": "1", "conf": 0.9, "bbox": shares(box)},
                {"category": "1", "conf": 0.02, "bbox": [0, 0, 0.5, 0.5]},
                {"category": "2", "conf": 0.9, "bbox": [0, 0, 0.5, 0.5]},
            ],
        }
        for n in range(3)
        for who, box in made.things(n)
    ]
    files = {image["file"]: frame(int(image["file"][4])) for image in images}
    images += [{"file": "3.png", "detections": []}, {"file": "4.png", "failure": "damaged"}]
    kinds = {"1": "animal", "2": "person"}
    return files | {"md.json": json.dumps({"images": images, "detection_categories": kinds})}


def test_a_detectors_boxes_take_their_labels_from_folders(tmp_path, messages):
    catalog = read(write(tmp_path, detections()) / "md.json")
    assert (column(catalog, "label"), shown(catalog)) == (LABELS, WHO)
    assert read(tmp_path).boxes is None
    assert said(messages, "its boxes are not used") == 1


def test_a_detectors_bare_list_has_corners_in_pixels(tmp_path):
    def found(box):
        return {"category": "animal", "confidence": 0.9, "bbox": flat(corners(box)[::2])}

    listed = [
        {"file": f"{n}.png", "detections": [found(box) for _, box in made.things(n)]}
        for n in range(3)
    ]
    assert shown(read(write(tmp_path, IMAGES | {"md.json": json.dumps(listed)}))) == WHO


FOURTH = {"id": 3, "file_name": "3.png"}
WITH_AN_EMPTY_FRAME = {
    "coco": {"a.json": coco(images=[FOURTH])},
    "camera traps": {
        "a.json": coco(
            images=[FOURTH],
            annotations=[{"image_id": 3, "category_id": 3}],
            categories=[*NAMES, "empty"],
        )
    },
    "yolo": yolo("labels/{}.txt") | {"labels/3.txt": ""},
    "voc": voc("labels/{}.xml") | {"labels/3.xml": "<annotation></annotation>"},
    "cvat": {"a.xml": made.cvat_images(more='<image name="3.png"/>')},
    "cvat tracks": {"a.xml": made.cvat_video(made.cvat_task("clip", 4), made.cvat_tracks())},
    "labelme": made.labelme("images/{}.json") | {"images/3.json": '{"shapes":[],"imagePath":""}'},
    "mot": {"gt/gt.txt": made.mot(), "seqinfo.ini": "[Sequence]\nseqLength=4"},
    "label studio": {
        "a.json": json.dumps(
            [*made.studio_tasks(), {"data": {"image": "3.png"}, "annotations": [{"result": []}]}]
        )
    },
}


@pytest.mark.parametrize("name", WITH_AN_EMPTY_FRAME)
def test_a_frame_listed_as_empty_is_kept_and_an_unlisted_one_is_not(name, tmp_path, messages):
    blank = {"images/3.png": frame(), "images/4.png": frame()}
    catalog = read(write(tmp_path, IMAGES | blank | WITH_AN_EMPTY_FRAME[name]))
    assert sorted(shown(catalog)) == sorted(WHO)
    assert list(catalog.empty_frames.paths) == ["images/3.png"]
    assert said(messages, "Left out 1 image without annotations, such as images/4.png")


def test_empty_frames_keep_their_part_and_group(tmp_path):
    for part, day in (("train", "01"), ("test", "02")):
        date = {"date": f"2025-04-{day} 10:00"}
        listed = coco(image=lambda _, date=date: date, images=[FOURTH | date])
        write(
            tmp_path / part, frames("{}.png") | {"3.png": frame(), "_annotations.coco.json": listed}
        )
    empty = read(tmp_path, "train").empty_frames
    assert [(record.path, record.group) for record in empty] == [("train/3.png", "2025-04-01")]


def test_placeholders_are_no_identities_and_no_groups(tmp_path):
    dates = ["2025-04-01 10:00:00", "NA", 0]
    names = ["ash", "elm", "____"]
    text = coco(
        image=lambda n: {"date_captured": dates[n]}, annotation=lambda who, _: {"name": names[who]}
    )
    catalog = read(write(tmp_path, IMAGES | {"a.json": text}))
    assert column(catalog, "label") == [label.replace("oak", "") for label in LABELS]
    assert column(catalog, "group") == ["2025-04-01"] * 2 + [""] * 4


def test_roboflows_copies_are_a_group_and_its_time_of_export_is_none(tmp_path):
    names = [f"{photo}_jpg.rf.{str(n) * 32}.png" for n, photo in enumerate("aab")]
    text = coco(image=lambda n: {"file_name": names[n], "date_captured": "2024-02-03T10:00:00"})
    files = {name: frame(n) for n, name in enumerate(names)} | {"_annotations.coco.json": text}
    assert column(read(write(tmp_path, files)), "group") == ["a_jpg"] * 4 + ["b_jpg"] * 2


@pytest.mark.parametrize("name", ["import.csv", "import.xlsx"])
def test_a_wildbook_row_is_an_encounter(name, tmp_path):
    rows = [["Encounter.mediaAsset0", "Encounter.mediaAsset1", "MarkedIndividual.individualID"]]
    rows += [["0.png", "1.png", "ash"], ["2.png", "", "ash"]]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(buffer := io.BytesIO())
    content = buffer.getvalue() if "xlsx" in name else "\n".join(map(",".join, rows))
    catalog = read(write(tmp_path, IMAGES | {name: content}) / name)
    assert column(catalog, "label") == ["ash"] * 3
    assert catalog.groups.codes.tolist() == [0, 0, 1]


def test_boxes_of_one_kind_in_class_folders_keep_the_folders_labels(tmp_path):
    def tree(who, box):
        return made.voc_object(0, box)

    files = frames("a/{}.png") | frames("b/{}.png") | voc("a/{}.xml", tree) | voc("b/{}.xml", tree)
    assert column(read(write(tmp_path, files)), "label") == ["a"] * 6 + ["b"] * 6


def test_a_stray_file_does_not_replace_class_folders(tmp_path, messages):
    files = frames("a/{}.png") | frames("b/{}.png") | {"a/0.xml": "<annotation></annotation>"}
    assert column(read(write(tmp_path, files)), "label") == list("aaabbb")
    assert said(messages, "its boxes are not used")


def test_a_label_file_does_not_take_another_parts_image(tmp_path, messages):
    files = frames("images/train/{}.png") | frames("images/val/{}.png", first=3)
    files |= yolo("labels/train/{}.txt") | yolo("labels/val/{}.txt")
    del files["images/val/0.png"]
    assert shown(read(write(tmp_path, files), "val")) == [who + 3 for who in WHO[2:]]
    assert said(messages, "whose images are not there, such as labels/val/0.txt")


@pytest.mark.parametrize(
    ("size", "cause"), [((32, 64), "turned by its EXIF orientation"), ((640, 320), "resized")]
)
def test_a_size_that_is_not_the_upright_photos(size, cause, tmp_path, messages):
    read(write(tmp_path, frames("{}.png", sideways=True) | voc("{}.xml", size=size)))
    assert said(messages, f"0.png is 64 × 32 upright, and not {size[0]} × {size[1]}")
    assert said(messages, cause)


def with_box(box):
    return {"a.json": coco(annotation=lambda *_: {"bbox": box})}


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
NOT_UNDERSTOOD = [
    (with_box([1, 2, 3]), "annotation 1 .* is not four numbers"),
    (with_box([1, 2, "wide", 4]), "'wide' is not a number"),
    (with_box([1, 2, -3, 4]), "negative side"),
    (with_box({"x": 1}), "is not four numbers"),
    ({"a.json": coco(annotation=lambda *_: {"image_id": 9})}, "no image has the id 9"),
    ({"a.json": coco(annotation=lambda *_: {"category_id": 9})}, "no category has the id 9"),
    ({"a.json": coco()[:-9]}, "a.json, line 1 is not JSON"),
    ({"a.json": '{"images": ' + "[" * 10**5}, "nested too deep"),
    (yolo("labels/{}.txt") | {"labels/1.txt": "0 0.5 0.5"}, r"1\.txt, line 1"),
    (yolo("labels/{}.txt", lambda who, box: [who, *box]), "far outside|annotations such as"),
    (yolo("labels/{}.txt") | {"classes.txt": "ash"}, "1 is not the number of one of its classes"),
    (voc("Annotations/{}.xml", lambda *_: "<name>ash</name>"), "object 1 .* no 'bndbox'"),
    (voc("Annotations/{}.xml") | {"Annotations/1.xml": "<annot"}, r"1\.xml cannot be read as XML"),
    ({"a.xml": made.cvat_images().replace('xtl="8.00"', 'xtl=""')}, "image 0.png"),
    ({"a.xml": "<annotations>" + "<a>" * 10**5}, "nested over the limit"),
    (
        {"a.xml": f'<!DOCTYPE annotations [<!ENTITY e0 "x">{ENTITIES}]><annotations>&e9;'},
        "declares XML entities",
    ),
    ({"gt/gt.txt": made.mot() + "2,1,4,4"}, "line 7"),
    ({"labels/0.txt": "Car 0.0 0 1.5 8 8 24 24"}, "annotations such as labels/0.txt"),
    ({"annotations.json": '{"boxes": []}'}, "annotations such as annotations.json"),
    ({"labels.csv": 'path,label\n0.png,"[{""x"": 1}]"'}, "line 2 has JSON for a label"),
    ({"labels.csv": "path,label,bbox\n0.png,a,[1 2 3]"}, "line 2 has the box"),
    ({"labels.csv": "path,label\n0.png,a,b"}, "line 2 has 3 cells"),
    ({"metadata.jsonl": '{"path": "0.png", "label": "a",}'}, "line 1 is not JSON"),
]


@pytest.mark.parametrize(("files", "message"), NOT_UNDERSTOOD, ids=range(len(NOT_UNDERSTOOD)))
def test_annotations_that_are_not_understood_stop_the_run(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, IMAGES | files))
    assert len(read(tmp_path / "images")) == 3


@pytest.mark.parametrize(
    ("name", "text"), [("t.csv", "path\n0.png\n1.png\n2.png"), ("a.json", coco())]
)
def test_inspect_names_missing_images(name, text, tmp_path):
    write(tmp_path, {name: text, "0.png": frame(0)})
    warnings = nearkin.inspect(tmp_path / name)["sets"][0]["warnings"]
    assert said(warnings, "2 of the 3 images that it names are not there, such as 1.png")
