import datetime
import io

import openpyxl
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from nearkin import InputError
from nearkin.data.catalog import Record
from nearkin.data.readers import read_catalog, tables
from nearkin.data.readers.options import ReadOptions


def workbook(rows, change=lambda sheet: None):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(buffer)
    return buffer.getvalue()


def parquet_file(**columns):
    parquet.write_table(pyarrow.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def labels(folder, content, name="t.csv", columns=None):
    (folder / name).write_bytes(content)
    options = ReadOptions.parse(columns)
    return [record.label for record in read_catalog(folder / name, "all", options)]


def test_a_workbook_reads_as_it_shows(tmp_path):
    def change(sheet):
        sheet["B5"].number_format = "000"
        sheet.merge_cells("B8:B9")
        sheet.parent.create_sheet("Notes", 0).append(["Taken in spring"])

    values = ["007", 7, 7, 7.0, "NA", "owl", None, None]
    rows = [["My photos"], [" File ", "Identity", "Taken"]]
    rows += [[f"{n}.png", value, datetime.date(2020, 1, 1)] for n, value in enumerate(values)]
    expected = ["007", "7", "007", "7", "NA", "owl", "owl", ""]
    assert labels(tmp_path, workbook([*rows, []], change), "t.xlsx") == expected


def test_parquet_numbers_are_labels(tmp_path):
    content = parquet_file(
        image=["a\\1.png", "2.png", "3.png"], label=[7.0, None, 2.5], extra=[[1]] * 3
    )
    assert labels(tmp_path, content, "t.parquet") == ["7", "", "2.5"]
    assert read_catalog(tmp_path / "t.parquet")[0] == Record("a/1.png", "7")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            workbook([["path", "label"], ["a.png", datetime.date(2020, 3, 1)]]),
            "cell B2 holds a date",
        ),
        (workbook([["path", "label"], ["a.png", "#N/A"]]), "cell B2 holds an error"),
        (workbook([["path", "label"], ["a.png", "=A2"]]), "B2 is a formula with no saved result"),
        (workbook([["path"], ["a.png"]], lambda s: s.parent.copy_worksheet(s)), "several sheets"),
        (workbook([["path"]])[:300], "not a whole .xlsx"),
        (b"\xd0\xcf\x11\xe0", "old or password-protected"),
        (parquet_file(image=[{"path": "a"}]), "column image .* holds struct"),
        (parquet_file(path=["a.png"])[:-9], "not a whole Parquet"),
        (b"path\n" + b"x" * 5_000_000, "line of over 4 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_doubtful_files_name_the_cause(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        labels(tmp_path, content)


def test_naming_columns(tmp_path, messages):
    content = b"Foto;SKU;class\na.png;12;fruit\n"
    for columns in ("path=foto,label=sku", {"path": "Foto", "label": "SKU"}):
        assert labels(tmp_path, content, columns=columns) == ["12"]
    with pytest.raises(InputError, match="Did you mean SKU"):
        labels(tmp_path, content, columns="path=foto,label=SKUs")
    with pytest.raises(InputError, match="--columns path=NAME"):
        labels(tmp_path, content.replace(b".png", b""))
    assert labels(tmp_path, b"path,species\na.png,owl\n") == [""]
    assert "If one of species holds labels" in messages[-1]


def test_a_pasted_table(tmp_path):
    content = "```\npath,label\na.png,barn owl\nb.png,barn\xa0owl\n```\n".encode()
    assert labels(tmp_path, content) == ["barn owl"] * 2


def test_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MOST_TABLE_BYTES", 9)
    with pytest.raises(InputError, match="over the limit"):
        labels(tmp_path, b"path\na.png\n")


@settings(max_examples=150)
@given(
    names=st.lists(st.text('07aé€ ,;\t"\n', max_size=5).map(str.strip), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    title=st.sampled_from([[], [["Stock, 2024"], []]]),
    label_first=st.booleans(),
)
def test_any_saved_form_gives_the_records(
    tmp_path_factory, names, delimiter, encoding, ending, title, label_first
):
    rows = [["PATH ", "Notes", "Label"], *([f"{n}.png", "x", name] for n, name in enumerate(names))]

    def quoted(cell):
        return (
            '"{}"'.format(cell.replace('"', '""')) if set(cell) & {delimiter, '"', "\n"} else cell
        )

    lines = (delimiter.join(map(quoted, row[:: -1 if label_first else 1])) for row in title + rows)
    assert labels(tmp_path_factory.mktemp("t"), ending.join(lines).encode(encoding)) == names


WHOLE = [b"path,label\na.png,x\n", workbook([["path"], ["a.png"]]), parquet_file(path=["a.png"])]


@settings(max_examples=150)
@given(st.sampled_from(WHOLE), st.floats(0, 1), st.binary(max_size=9), st.integers(0, 9))
def test_a_damaged_table_gives_records_or_an_input_error(
    tmp_path_factory, whole, where, noise, cut
):
    at = int(where * len(whole))
    try:
        found = labels(tmp_path_factory.mktemp("t"), whole[:at] + noise + whole[at + cut :])
    except InputError as error:
        assert "t.csv" in str(error)
    else:
        assert found
