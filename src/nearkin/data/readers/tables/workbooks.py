"""Excel workbooks, read as the sheet shows them."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from nearkin.data.readers.tables.headers import SEARCHED_ROWS, Header, Rows, as_text
from nearkin.errors import InputError, require

_MOST_UNPACKED_BYTES = 10**9  # several times a full sheet of paths and labels


def workbook_rows(path: Path, header: Header) -> Rows:
    book, with_formulas = _open(path, data_only=True), None
    sheet, above = _find_header(path, book, header)
    for merged in list(sheet.merged_cells.ranges):  # a merged label stands for each of its rows
        if merged.min_row > above and merged.min_col == merged.max_col:
            sheet.unmerge_cells(str(merged))
            first, *others = (row[0] for row in sheet[str(merged)])
            for cell in others:
                cell.value, cell.number_format = first.value, first.number_format
    used = [at for at in header.places if at is not None]
    for number, cells in enumerate(sheet.iter_rows(min_row=above + 1), start=above + 1):
        row = [""] * len(header.cells)
        for at in used:
            if cells[at].value is None:
                with_formulas = with_formulas or _open(path, data_only=False)
                require(
                    with_formulas[sheet.title].cell(number, at + 1).value is None
                    or cells[at].data_type != "n",
                    f"{path}, cell {cells[at].coordinate} is a formula with no saved result. Open "
                    "the file in a spreadsheet, and save it again.",
                )
            row[at] = _shown(path, cells[at])
        if row[used[0]] != header.cells[used[0]]:  # a repeated header
            yield number, row


def _open(path: Path, data_only: bool) -> Any:
    import openpyxl  # slow to import

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= _MOST_UNPACKED_BYTES:
            with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
                return openpyxl.load_workbook(file, data_only=data_only, keep_links=False)
    except Exception as error:  # zip, XML and openpyxl's own errors share no narrower base
        raise InputError(
            f"{path} is not a whole .xlsx workbook ({error}). Save it again."
        ) from error
    raise InputError(f"{path} unpacks to over the limit of 1 GB. Save it as CSV or Parquet.")


def _find_header(path: Path, book: Any, header: Header) -> tuple[Any, int]:
    found = []
    for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
        rows = sheet.iter_rows(max_row=min(SEARCHED_ROWS, sheet.max_row), values_only=True)
        texts = ([as_text(value) for value in row] for row in rows)
        if first := next((x for x in enumerate(texts, start=1) if header.fits(x[1])), None):
            found.append((sheet, *first))
    if not found:
        raise header.absence()
    require(
        len(found) == 1,
        f"{path} has several sheets with a path column: "
        f"{', '.join(sheet.title for sheet, *_ in found)}. Keep one, or save it alone.",
    )
    sheet, number, cells = found[0]
    header.adopt(cells)
    return sheet, number


def _shown(path: Path, cell: Any) -> str:
    if cell.data_type == "e" or (cell.is_date and cell.value is not None):
        kind = "an error" if cell.data_type == "e" else "a date, which may once have been a name"
        raise InputError(
            f"{path}, cell {cell.coordinate} holds {kind} ({cell.value}). Format the column as "
            "text, and type it again."
        )
    text = as_text(cell.value)
    is_padded = cell.data_type == "n" and text.isdigit() and re.fullmatch("0+", cell.number_format)
    return text.zfill(len(cell.number_format)) if is_padded else text
