"""Identities' records: setting them from tables, and finding them in answers and filters."""

import datetime
import json

import numpy as np
import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

import nearkin
from nearkin.cli import main
from nearkin.data.readers.options import ReadOptions
from nearkin.galleries.record_tables import read_records

A, B, C = "beetle-0100", "beetle-0101", "beetle-0102"
PRODUCTS = {
    "007": {"price": "1.20", "barcode": "0012345", "stores": ["north", "Zoë's"]},
    "milk": {"price": None, "barcode": "4006381333931", "stores": ["south"]},
}


def read(path, content=None, lists=(), **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_records(path, lists, ReadOptions.parse(**options))


def candidates(gallery, photo, **where):
    return {each["label"] for each in gallery.identify(photo, where=where)[0]["candidates"]}


def test_answers_carry_the_record_and_filters_see_it(herd, strays, tmp_path, capsys):
    table = tmp_path / "products.csv"
    table.write_text(f"label,price,stores\n{A},1.20,north; south\n{B},2,south\n{C},3,\ngone,4,\n")
    assert main(["gallery", "describe", str(herd.folder), str(table), "--lists=stores"]) == 0
    printed = capsys.readouterr()
    assert "Changed 3 records." in printed.out
    assert "does not have: gone" in printed.err

    photo, stranger = strays / A / "00.jpg", strays / "beetle-0115/00.jpg"
    named, unknown = herd.identify([photo, stranger], threshold=0.9999)
    assert named["record"] == {"price": "1.20", "stores": ["north", "south"]}
    assert (unknown["label"], unknown["record"]) == (None, None)
    assert candidates(herd, photo, stores="south") == {A, B}
    assert candidates(herd, photo, stores="north") == {A}
    assert candidates(herd, photo, stores="south", price=[2, 3]) == {B}
    assert candidates(herd, photo, stores="south", farm="north") == {A}
    assert herd.describe(table, lists="stores")["described"] == 0


def test_fields_that_are_not_given_stay(herd, tmp_path):
    herd.describe({A: {"price": np.float32(1.5), "sold": True, "sizes": (1, 2)}, B: {"price": 2}})
    (tmp_path / "sale.csv").write_text(f"sku,Price,sold\n{A},0.99,\n")
    done = herd.describe(tmp_path / "sale.csv", columns="label=sku")
    assert done == {"described": 1, "unchanged": 0, "not_enrolled": [], "fields": ["price", "sold"]}
    assert herd.records() == {A: {"price": "0.99", "sizes": [1, 2]}, B: {"price": 2}}
    herd.describe({A: {"colour": "red"}, B: {}}, replace=True)
    assert herd.records() == {A: {"colour": "red"}}


def test_a_record_follows_a_rename_joins_a_merge_and_goes_with_its_identity(herd):
    herd.describe({A: {"price": 1, "note": "very-private"}, B: {"price": 2}})
    herd.relabel(A, "renamed")
    assert herd.records("renamed") == {"renamed": {"price": 1, "note": "very-private"}}
    herd.relabel("renamed", B)
    assert herd.records() == {B: {"price": 2, "note": "very-private"}}
    herd.remove(B)
    herd.add_vectors(np.ones(herd.info()["dim"]), B)
    assert herd.records() == {}
    files = (path for path in herd.folder.rglob("*") if path.is_file())
    assert not any(b"very-private" in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ({A: {"a": float("nan")}}, "finite number"),
        ({A: {"a": {"nested": 1}}}, "list of those"),
        ({A: {"a": [[1]]}}, "list of those"),
        ({A: {"a": "\ud800"}}, "not text"),
        ({A: {"a=b": 1}}, "without the ="),
        ({A: {" ": 1}}, "field's name"),
        ({A: {"a": 1, "a ": 2}}, "twice"),
        ({B: {"a": 1}, A: {"a": "x" * 70_000}}, "limit of 64 kB"),
        ({A: "cheap"}, "must map fields"),
        ({"beetle-010": {"a": 1}}, "Did you mean"),
        ({"x": {"a": 1}, "y": {"a": 1}}, "none of these labels"),
        ([A], "must be a table"),
        ("no such table.csv", "Cannot read"),
    ],
)
def test_bad_records_change_nothing(records, cause, herd):
    with pytest.raises(nearkin.InputError, match=cause):
        herd.describe(records)
    assert herd.records() == {}


@pytest.mark.parametrize(
    ("content", "lists"),
    [
        ('{h}\n007,1.20,0012345,"north, Zoë\'s"\nmilk,,{b},south', "stores"),
        ("Stock\n\n{h}\n007,1.20,0012345,north|Zoë's\nmilk,,{b},south\nTotal,1.20,,", "stores"),
        ('{h}\n007,1.20,0012345,"[""north"", ""Zoë\'s""]"\nmilk,,{b},south', ""),
        ('{h}\n007,1.20,0012345,"[\'north\', ""Zoë\'s""]"\nmilk,,{b},[\'south\']', ""),
        ("{h}\n007,1.20,0012345,['north' \"Zoë's\"]\nmilk,,{b},south", ""),
        ("{h}\n007,1.20,0012345,north\n007,1.20,,Zoë's\nmilk,,{b},south", ""),
        ("price;Label;barcode;stores;stores\n1.20;007;0012345;north;Zoë's\n;milk;{b};south", ""),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_text_tables_as_people_save_them(content, lists, encoding, tmp_path):
    content = content.format(h="label,price,barcode,stores", b=PRODUCTS["milk"]["barcode"])
    assert read(tmp_path / "table.csv", content.encode(encoding), lists.split()) == PRODUCTS


def test_typed_tables(tmp_path):
    rows = [{"label": label, **record} for label, record in PRODUCTS.items()]
    assert read(tmp_path / "table.json", json.dumps(rows)) == PRODUCTS
    parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "table.parquet")
    assert read(tmp_path / "table.parquet") == PRODUCTS

    sheet = openpyxl.Workbook().active
    sheet.append(["label", "price", "barcode", "since", "weight"])
    sheet.append([7, 1.2, 12345, datetime.date(2024, 2, 1), 0.125])
    for cell, shown_as in {"A2": "000", "B2": "€0.00", "C2": "0000000", "E2": "0.0"}.items():
        sheet[cell].number_format = shown_as
    sheet.parent.save(tmp_path / "table.xlsx")
    shown = {"price": "1.20", "barcode": "0012345", "since": "2024-02-01", "weight": "0.125"}
    assert read(tmp_path / "table.xlsx") == {"007": shown}
    sheet["B2"] = "=1+1"
    sheet.parent.save(tmp_path / "table.xlsx")
    with pytest.raises(nearkin.InputError, match="B2 is a formula"):
        read(tmp_path / "table.xlsx")


@pytest.mark.parametrize(
    ("rows", "value", "warning"),
    [
        ("a,1\na,2", ["1", "2"], "gives a several values"),
        ("a,north;south", "north;south", "--lists x"),
        ("a,4.00638E+12", "4.00638E+12", "rounded"),
    ],
)
def test_a_doubtful_cell_is_kept_with_a_warning(rows, value, warning, tmp_path, caplog):
    assert read(tmp_path / "table.csv", f"label,x\n{rows}") == {"a": {"x": value}}
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header"),
        ("sku,price\na,1", "--columns label=NAME"),
        ("label\na", "no header"),
        ("label,price", "no rows"),
        ("label,price\n,1", "line 2 has no label"),
        ("label,price\na,1,20", "line 2 has 3 cells"),
        ("label,label,price\na,b,1", "several columns"),
    ],
)
def test_a_bad_table_is_explained(content, cause, tmp_path):
    with pytest.raises(nearkin.InputError, match=cause):
        read(tmp_path / "table.csv", content)


def test_adding_an_image_again_changes_nothing_and_says_so(herd, strays, tmp_path, capsys):
    rows = f"{strays / A}/00.jpg,{A},north,2.50\n{strays / A}/01.jpg,{A},north,\n"
    (tmp_path / "again.csv").write_text(f"path,label,farm,price\n{rows}")
    before = herd.items()
    assert main(["gallery", "add", str(herd.folder), str(tmp_path / "again.csv"), "--json"]) == 0
    printed = capsys.readouterr()
    assert "Ignored the new price of 1 image" in printed.err
    (repeat,) = json.loads(printed.out)["repeats"]
    assert (repeat["id"], repeat["ignored"]) == (0, {"price": "2.50"})
    assert herd.items() == before
