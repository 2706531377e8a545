"""Lists, JSON, labels beside images, finding a table's images, groups and boxes."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from nearkin import InputError
from nearkin.data.catalog import Catalog
from nearkin.data.images.in_memory import ListSource
from nearkin.data.images.resizing import load_pixels, load_pixels_quickly, load_thumbnail
from nearkin.data.images.sources import StoredImage
from nearkin.data.readers.stored import read_items, root_text
from nearkin.data.readers.tables import write_items
from small_data import column, images, parquet_bytes, read, said, shades, tar, write

PAIRS = [("my photos/a 1.png", "7"), ("b.png", "8")]
OBJECTS = [{"file_name": path, "label": int(label)} for path, label in PAIRS]


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("t.txt", "my photos/a 1.png 7\nb.png   8\n", None),
        ("t.txt", "Photos of spring\n\nmy photos/a 1.png 7\r\nb.png 8", None),
        ("t.txt", "7 my photos/a 1.png\n8 b.png", "label=1"),
        ("t.txt", "my photos/a 1.png 0 7\nb.png 0 8", "label=3"),
        ("t.txt", "2\nid class_id path\n1 7 my photos/a 1.png\n2 8 b.png", None),
        ("t.csv", "my photos/a 1.png,7\nb.png,8", None),
        ("t.csv", "Foto;SKU\nmy photos/a 1.png;7\nb.png;8", "label=sku"),
        ("t.csv", "path,label\nmy photos/a 1.png,7.0\nb.png,8.0", None),
        ("t.csv", "file, 7, 8\nmy photos/a 1.png, 1, 0\nb.png, 0, 1", None),
        ("t.jsonl", "\n\n".join(map(json.dumps, OBJECTS)), None),
        ("t.jsonl", "\n".join(["// spring", *map(json.dumps, OBJECTS)]), None),
        ("t.csv", "path,label\n,(id)\nmy photos/a 1.png,7\nb.png,8\nTotal,15", None),
        ("t.json", json.dumps(OBJECTS, indent=1), None),
    ],
)
def test_lists_in_any_form(name, content, columns, tmp_path):
    write(tmp_path, {name: content})
    assert [record[:2] for record in read(tmp_path / name, columns=columns)] == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("t.txt", "a.png barn owl\nb.png wren", ["barn owl", "wren"]),
        ("t.txt", "1 a.png\n2 b.png", ["", ""]),
        ("t.csv", "path,label\na.png,1.0\nb.png,1.5", ["1.0", "1.5"]),
        ("t.csv", "path,male,young\na.png,1,1\nb.png,0,0", ["", ""]),
        ("t.jsonl", '{"path": "a.png"}\n{"path": "b.png", "label": "x"}', ["", "x"]),
    ],
)
def test_what_is_a_label(name, content, labels, tmp_path):
    assert column(read(write(tmp_path, {name: content}) / name), "label") == labels


def test_labels_that_mean_not_identified(tmp_path, messages):
    table = write(tmp_path, {"t.csv": "path,label\na.png,new_whale\nb.png,Unknown\nc.png,?"})
    assert column(read(table / "t.csv"), "label") == ["", "", "?"]
    assert said(messages, "leaves 2 images unlabelled")
    assert column(read(table / "t.csv", unknown_labels="?"), "label")[1:] == ["Unknown", ""]
    assert read(table / "t.csv", unknown_labels="none").num_classes == 3


def test_encodings(tmp_path, messages):
    filler = "a.png,x\n" * 150_000  # the first accent lies beyond the first megabyte
    write(tmp_path, {"t.csv": f"path,label\n{filler}b.png,é".encode("cp1252")})
    assert read(tmp_path / "t.csv")[150_000].label == "é"
    assert said(messages, "was read as Windows-1252") == 1
    write(tmp_path, {"t.csv": "path,label\na.png,сыч".encode("cp1251")})
    assert read(tmp_path / "t.csv", encoding="cp1251")[0].label == "сыч"
    with pytest.raises(InputError, match="not text in utf-8"):
        read(tmp_path / "t.csv", encoding="utf-8")
    with pytest.raises(InputError, match="must name an encoding"):
        read(tmp_path / "t.csv", encoding="klingon")


@pytest.mark.parametrize("name", ["metadata.csv", "train.csv", "train/metadata.csv"])
def test_one_clear_table_labels_a_folder(name, tmp_path):
    images(tmp_path, "train/a.png", "train/b.png", "test/c.png")
    write(tmp_path, {name: "file_name,label\nb.png,y\na.png,x"})
    training = read(tmp_path, "train")
    assert [record[:2] for record in training] == [("train/b.png", "y"), ("train/a.png", "x")]
    assert shades(read(tmp_path)) == [1, 0, 2]


@pytest.mark.parametrize("names", [["mine.csv"], ["labels.csv", "metadata.csv"]])
def test_other_tables_are_named_with_the_command(names, tmp_path, messages):
    images(tmp_path, "a.png")
    write(tmp_path, dict.fromkeys(names, "path,label\na.png,x"))
    assert read(tmp_path).num_classes == 0
    assert said(messages, f"`nearkin train {tmp_path / names[0]}`")


def test_flags_that_cannot_apply_are_named(tmp_path, messages):
    read(images(tmp_path, "a/1.png"), columns="label=sku", images=tmp_path, encoding="utf-8")
    assert said(messages, "does not apply") == 3


@pytest.mark.parametrize(
    ("paths", "folder"),
    [
        (["one.png", "two.png"], None),
        (["one", "two"], None),
        (["C:\\old\\one.png", "/gone/two.png"], None),
        (["pool/x/one.png", "two.png"], None),
        (["x/one.png", "y/two.png"], None),
        (["x/one.png", "y/two.png"], "pool"),
        (["one", "two.png"], "pool"),
    ],
)
def test_paths_are_found_and_found_again(paths, folder, tmp_path):
    images(tmp_path, "pool/x/one.png", "pool/y/two.png")
    table = "t.csv" if folder is None else "far/away/t.csv"
    write(tmp_path, {table: "\n".join(["path", *paths])})
    catalog = read(tmp_path / table, images=folder and tmp_path / folder)
    assert shades(catalog) == [0, 1]
    assert list(catalog.paths) == [path.replace("\\", "/") for path in paths]
    write_items(tmp_path / "items.csv", catalog)
    assert shades(read_items(tmp_path / "items.csv", root_text(catalog))) == [0, 1]


@pytest.mark.parametrize("path", ["1.png", "1"])
def test_an_ambiguous_name_shows_both_files(path, tmp_path):
    write(images(tmp_path, "a/1.png", "b/1.png"), {"t.csv": f"path\n{path}"})
    with pytest.raises(InputError, match=r"a/1\.png or .*b/1\.png"):
        read(tmp_path / "t.csv")
    assert shades(read(tmp_path / "t.csv", images=tmp_path / "b")) == [1]


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    write(images(tmp_path, "a/1.png", "b/2.png"), {"t.csv": "path\na/1.png\na/2.png"})
    with pytest.raises(InputError, match="No such file"):
        shades(read(tmp_path / "t.csv"))


def test_a_table_may_name_the_members_of_a_shard(tmp_path):
    write(tmp_path, {"s.tar": tar({"x.png": 5}), "t.csv": "path,label\ns.tar/x.png,a"})
    assert shades(read(tmp_path / "t.csv")) == [5]


@pytest.mark.parametrize(
    ("header", "value", "columns", "group", "grouping"),
    [
        ("group", "2025-04-01 10:00", None, "2025-04-01 10:00", "named"),
        ("visit", "7", "group=visit", "7", "named"),
        ("encounter_id", "7.0", None, "7", "found"),
        ("Date", "2025-04-01T23:59:00Z", None, "2025-04-01", "found"),
        ("timestamp", "2025:04:01 10:00:00", None, "2025-04-01", "found"),
        ("timestamp", "1743501600", None, "2025-04-01", "found"),
        ("date", "1 April 2025", None, "2025-04-01", "found"),
        ("date", "01/04/2025 9:30", None, "01/04/2025", "found"),
        ("day", "3", None, "3", "found"),
        ("date", "2025-04-01", "group=none", "", "off"),
        ("notes", "x", None, "", "absent"),
    ],
)
def test_groups(header, value, columns, group, grouping, tmp_path):
    write(tmp_path, {"t.csv": f"path,label,{header}\na.png,x,\nb.png,x,{value}"})
    catalog = read(tmp_path / "t.csv", columns=columns)
    both = Catalog.combine([catalog, replace(catalog, group_column="")]).take(np.array([1, 2, 3]))
    assert (column(both, "group"), both.grouping) == ([group, "", group], grouping)
    assert both.group_column == (header if group else "")


def turned_scene(folder):
    """Upright, it is 400 × 200 and black, but for white in the box [300, 40, 80, 120]."""
    upright = Image.new("L", (400, 200))
    upright.paste(255, (300, 40, 380, 160))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(folder / "a.jpg", exif=exif, quality=95)


COCO = {
    "images": [{"id": 4, "file_name": "a.jpg", "width": 400, "height": 200}],
    "categories": [{"id": 1, "name": "zebra"}],
    "annotations": [
        {
            "image_id": 4,
            "category_id": 1,
            "bbox": [300, 40, 80, 120],
            "attributes": {"identity": "x"},
        }
    ],
}


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("t.csv", 'path,label,bbox\na.jpg,x,"[300.0, 40.0, 80.0, 120.0]"', None),
        ("t.csv", "path,label,box\na.jpg,x,[.75 .2 .2 .6]", None),
        ("t.csv", "path,label,width,height,xmin,ymin,xmax,ymax\na.jpg,x,4,2,300,40,380,160", None),
        ("t.csv", "path,label,x_1,x_2,y_1,y_2\na.jpg,x,300,380,40,160", None),
        ("t.csv", "path,label,bbox_x,bbox_y,bbox_w,bbox_h\na.jpg,x,300,40,80,120", None),
        ("t.csv", "path,label,cx,cy,w,h\na.jpg,x,340,100,80,120", None),
        ("t.txt", "a.jpg x 300 40 80 120", "box=3+4+5+6"),
        ("t.pq", parquet_bytes(path=["a.jpg"], label=["x"], bbox=[[300, 40, 80, 120]]), None),
        ("t.json", json.dumps(COCO), None),
    ],
    ids=range(9),
)
def test_boxes_are_cropped_from_the_upright_image(name, content, columns, tmp_path):
    turned_scene(write(tmp_path, {name: content}))
    catalog = read(tmp_path / name, columns=columns)
    write_items(tmp_path / "items.csv", catalog)
    assert (tmp_path / "items.csv").read_text().startswith("path,label,camera,domain,box\n")
    stored = read_items(tmp_path / "items.csv", root_text(catalog))
    listed = StoredImage(ListSource([catalog.image(0)], "images"), 0, "")
    assert catalog[0].label == "x"
    for image in (catalog.image(0), stored.image(0), listed):
        assert load_pixels(image, (8, 8)).min() > 240
        assert load_pixels_quickly(image, (8, 8)).min() > 200
        assert load_thumbnail(image, 120).size == (80, 120)
    assert read(tmp_path / name, columns="box=none").boxes is None


def test_bad_boxes(tmp_path):
    turned_scene(write(tmp_path, {"t.csv": "path,box\na.jpg,500 0 9 9\na.jpg,1 2 3"}))
    with pytest.raises(InputError, match="line 3 has the box 1 2 3"):
        read(tmp_path / "t.csv")
    write(tmp_path, {"t.csv": "path,box\na.jpg,500 0 9 9"})
    with pytest.raises(InputError, match="holds none of its 400 × 200 pixels"):
        shades(read(tmp_path / "t.csv"))
