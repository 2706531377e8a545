import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearkin import InputError
from nearkin.data import columns
from nearkin.data.catalog import Catalog, Record
from nearkin.data.csv_files import guard_cell
from nearkin.data.fingerprint import fingerprint, sign_files
from nearkin.data.holdout import hold_out
from nearkin.data.readers import read_catalog
from nearkin.data.readers.tables import write_table, written_records


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(path)


def labels_by_path(data, part="all"):
    return {record.path: record.label for record in read_catalog(data, part)}


def test_class_folders(tmp_path):
    touch(tmp_path, "a/1.JPG", "a/deep/2.png", "b c/3.webp", "loose.png", "e\u0301/4.png")
    touch(tmp_path, "a/._1.JPG", "a/Thumbs.db", ".cache/5.png", "__MACOSX/a/6.png")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "itself").symlink_to("itself")
    assert labels_by_path(tmp_path) == {
        "a/1.JPG": "a",
        "a/deep/2.png": "a/deep",
        "b c/3.webp": "b c",
        "e\u0301/4.png": "\u00e9",
        "loose.png": "",
    }


def test_splits_are_not_classes(tmp_path):
    touch(tmp_path, "train/a/1.png", "test/b/2.png")
    assert labels_by_path(tmp_path, "train") == {"train/a/1.png": "a"}
    assert labels_by_path(tmp_path, "query") == {"test/b/2.png": "b"}
    assert len(read_catalog(tmp_path)) == 2


def test_market_folders(tmp_path, messages):
    gallery = ["-1_c1s1_0.jpg", "0000_c2s1_0.jpg", "0007_c3s1_0.jpg"]
    touch(tmp_path, "bounding_box_train/0002_c1s1_0.jpg", "query/0007_c1s1_0.jpg", "gt_bbox/x.jpg")
    touch(tmp_path / "bounding_box_test", *gallery)
    assert list(read_catalog(tmp_path, "train")) == [
        Record("bounding_box_train/0002_c1s1_0.jpg", "0002", "1", split="train")
    ]
    assert [r[1:3] for r in read_catalog(tmp_path, "gallery")] == [("", "2"), ("0007", "3")]
    assert list(read_catalog(tmp_path / "query")) == [Record("0007_c1s1_0.jpg", "0007", "1")]
    touch(tmp_path, "query/holiday.jpg")
    assert read_catalog(tmp_path, "query")[1].label == ""
    assert any("holiday.jpg: not named like" in message for message in messages)


CLEAN = "path,label,camera\nx/1.png,007,a\nx/2.png,7,\nx/3.png,NA,a\nx/4.png,,b\nx/é.png,é,b\n"


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        *(CLEAN.replace(",", other).encode() for other in (";", "\t", " , ")),
        *(CLEAN.replace("\n", other).encode() for other in ("\r\n", "\r", "\n\n", ",\n,,\n")),
        CLEAN.replace("/", "\\").encode(),
        CLEAN.replace("path,label", '"File Name", CLASS ').encode(),
        f"My photos\n\n{CLEAN}".encode(),
        f"sep=;\n{CLEAN.replace(',', ';')}".encode(),
    ],
)
def test_tables_as_people_save_them(content, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    catalog = read_catalog(tmp_path / "t.csv")
    assert list(catalog) == [Record(*line.split(",")) for line in CLEAN.splitlines()[1:]]
    assert catalog.num_classes == 4
    touch(tmp_path, "x/1.png")
    assert catalog.image(0).size() == len("x/1.png")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("a,cat\n", "no header"),
        ("path,label\n", "lists no images"),
        ("path,label\na.png,Smith, J\n", "line 2 has 3 cells"),
        ("path,label\na.png,x\n,cat\n", "line 3 has no path"),
        ('path,label\na.png,"cat\nb.png,dog\n', "quotation marks"),
        ("path,label\na.png,cat\0\n", "line 2 holds a NUL"),
        ("path,class,identity\na.png,x,y\n", "several columns"),
    ],
)
def test_ambiguous_tables_name_the_cause(content, message, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_catalog(tmp_path / "t.csv")


@given(st.lists(st.text("'=+-@1.,\"\n\r\t é\\", max_size=5), min_size=1))
def test_written_tables_read_back_exactly(tmp_path_factory, texts):
    path, records = tmp_path_factory.mktemp("table") / "t.csv", [Record(t, t, t, t) for t in texts]
    write_table(path, records)
    assert list(Catalog.of_files(path.parent, written_records(path))) == records


def test_only_formulas_are_guarded():
    cells = ["=1+1", "@x", "-a", "-1", "+2.5", "'quoted", "007"]
    assert list(map(guard_cell, cells)) == ["'=1+1", "'@x", "'-a", "-1", "+2.5", "'quoted", "007"]


def test_a_name_that_is_not_utf8(tmp_path):
    touch(tmp_path, "ok.png")
    (tmp_path / os.fsdecode(b"\xff.png")).touch()
    with pytest.raises(InputError, match="not UTF-8"):
        read_catalog(tmp_path)


def catalog_of(labels):
    return Catalog.of_files(None, (Record(f"{i}", str(x)) for i, x in enumerate(labels)))


def test_labels_merge_across_chunks(monkeypatch):
    monkeypatch.setattr(columns, "_VALUES_PER_CHUNK", 3)
    catalog = catalog_of("cabdacbeea")
    assert catalog.labels.codes.tolist() == [2, 0, 1, 3, 0, 2, 1, 4, 4, 0]
    sorted_twice = catalog_of(f"class-{n:04d}" for n in range(500)).labels
    assert (sorted_twice.codes_beside(sorted_twice)[1] == np.arange(500)).all()


def test_several_sets_keep_their_labels_apart():
    both = Catalog.combine([catalog_of("ab"), catalog_of(["b", ""])])
    assert [(r.path, r.label, r.domain) for r in both] == [
        ("0", "1:a", "1"), ("1", "1:b", "1"), ("0", "2:b", "2"), ("1", "", "2"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("classes", "each", "kind", "held"),
    [(100, 3, "classes", 30), (5, 20, "images", 10), (5, 3, "nothing", 0), (100, 1, "nothing", 0)],
)
def test_holdout(classes, each, kind, held):
    split = hold_out(catalog_of(np.arange(classes * each) % classes), 0.1, seed=0)
    training, validation = list(split.training), list(split.validation or ())
    assert (split.kind, len(validation), len({*training, *validation})) == (
        kind,
        held,
        classes * each,
    )
    assert bool({r.label for r in training} & {r.label for r in validation}) == (kind == "images")


def test_the_fingerprint_follows_the_data_and_not_its_place(tmp_path):
    touch(tmp_path / "a", "x/1.png", "y/2.png")
    shutil.copytree(tmp_path / "a", tmp_path / "b")

    def of(name):
        catalog = read_catalog(tmp_path / name)
        return fingerprint(catalog, sign_files(catalog, decode=False))

    first = of("a")
    assert of("b") == first
    (tmp_path / "b/x/1.png").write_text("x/9.png")
    second = of("b")
    assert [name for name in first if first[name] != second[name]] == ["file contents"]
