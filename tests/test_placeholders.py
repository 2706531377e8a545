"""Cells, folders and names that look like identities, groups or days, and are not."""

import json
import os

import pytest

from nearkin import InputError
from nearkin.cli import main
from nearkin.data.holdout import hold_out_latest
from nearkin.data.readers import read_catalog
from nearkin.data.readers.options import ReadOptions
from small_data import column, images, read, said, write, zipped


def dated(folder, header, values):
    rows = (f"{row}.png,x,{value}" for row, value in enumerate(values))
    return write(folder, {"t.csv": "\n".join([f"path,label,{header}", *rows])}) / "t.csv"


@pytest.mark.parametrize(
    ("header", "values", "groups"),
    [
        ("visit", ["1000000001", "1000000002"], None),
        ("visit", ["1000000001000", "1000000002000"], None),
        ("candidate_id", ["1000000001", "1000000002"], None),
        ("plot", ["1-1-3", "01-01-03"], None),
        ("day", ["0", "1"], None),
        ("shot_time", ["1743501600", "1743501700"], ["2025-04-01"] * 2),
        ("visit", ["2025-04-01 10:00", "2025-04-01 11:00"], ["2025-04-01"] * 2),
        ("date", ["0", "NA", "0000:00:00 00:00:00", "2025-04-01"], ["", "", "", "2025-04-01"]),
        ("encounter", ["7.0", "NA", "null"], ["7", "", ""]),
    ],
)
def test_ids_are_not_times_and_placeholders_are_not_groups(header, values, groups, tmp_path):
    catalog = read(dated(tmp_path, header, values), columns=f"group={header}")
    assert column(catalog, "group") == (groups or values)


def test_one_time_on_every_image_is_no_group(tmp_path):
    assert read(dated(tmp_path, "timestamp", ["2025-04-01 10:00:00"] * 3)).grouping == "absent"
    assert read(dated(tmp_path, "date", ["2025-04-01"] * 3)).grouping == "found"


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("path,label,seq_id\n1.png,empty,4", ""),
        ("path,label,bbox\n1.png,empty,\n2.png,lynx,1 1 5 5", ""),
        ("path,label,bbox\n1.png,empty,1 1 5 5", "empty"),
        ("path,label\n1.png,empty", "empty"),
    ],
)
def test_only_a_camera_traps_empty_is_no_label(text, label, tmp_path):
    assert read(write(tmp_path, {"t.csv": text}) / "t.csv")[0].label == label


@pytest.mark.parametrize("header", ["date", "group"])
@pytest.mark.parametrize(
    "days",
    [("13/01/2025", "25/03/2025", "02/05/2025"), ("1/13/2025", "3/25/2025", "5/2/2025 9:30")],
)
def test_the_latest_day_is_held_out_however_it_is_written(header, days, tmp_path):
    catalog = read_catalog(dated(tmp_path, header, days), options=ReadOptions(orders_days=True))
    assert column(hold_out_latest(catalog, 0.3, 0).validation, "group") == ["2025-05-02"]


@pytest.mark.parametrize("others", [("2025-01-13", "2025-03-25"), ("13/01/2025", "03/25/2025")])
def test_a_day_that_cannot_be_ordered_stops_training(others, tmp_path, capsys):
    table = dated(tmp_path, "date", [*others, "02/05/2025"])
    assert main(["train", str(table), "--out", str(tmp_path / "run"), "--holdout-by", "time"]) == 2
    assert "02/05/2025 could start with the day or with the month" in capsys.readouterr().err


@pytest.mark.parametrize("bin", ["#recycle", "#snapshot", "@Recycle", "~snapshot", "$Recycle.Bin"])
def test_bins_are_not_classes(bin, tmp_path, messages):
    paths = ["empty/1.png", "recycled/1.png", f"{bin}/empty/1.png", f"empty/{bin}/1.png"]
    write(tmp_path, {"a.zip": zipped(dict.fromkeys(paths, 0))})
    for data in (images(tmp_path / "photos", *paths), tmp_path / "a.zip"):
        assert column(read(data), "label") == ["empty", "recycled"]
    assert said(messages, f"own folder {bin}")


def test_labels_that_were_probably_changed(tmp_path, messages):
    read(
        write(tmp_path, {"t.csv": "path,label\n1.png,4.10023E+12\n2.png,owl\n3.png,Owl."}) / "t.csv"
    )
    assert said(messages, '"Owl." and "owl" are read as two labels')
    assert said(messages, "may have merged some")


def test_names_that_are_not_utf_8(tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    images(tmp_path, f"{odd}/1.png", "b/2.png")
    label = json.dumps({"path": "b/2.png", "label": odd})
    write(tmp_path, {"t.csv": "path\n1.png\n2.png", "t.jsonl": label})
    for data in (tmp_path, tmp_path / "t.csv", tmp_path / "t.jsonl"):
        with pytest.raises(InputError, match=r"caf\\udce9.* is not UTF-8"):
            read(data)
