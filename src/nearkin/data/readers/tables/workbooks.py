"""Excel workbooks, read as the sheet shows them."""

import re
import warnings
import zipfile
from collections import defaultdict
from typing import IO, Any

from nearkin.data.readers.tables.cells import as_text
from nearkin.data.readers.tables.headers import CORE_FIELDS, SEARCHED_ROWS, Header, Rows
from nearkin.data.storage.retries import StorageError
from nearkin.errors import InputError, require

_MOST_UNPACKED_BYTES = 10**9  # several times a full sheet of paths and labels
_DECIMALS = re.compile(r"0\.(0+)(?![0%E])")  # in a number's format


def workbook_rows(file: IO[bytes], header: Header) -> Rows:
    book = _open(file, header.table, data_only=True)
    with_formulas = None
    sheet, above = _find_header(book, header)
    _spread_merged_cells(sheet, above)
    strict = [at for field, at in header.places.items() if field in CORE_FIELDS]
    wanted = set(header.wanted())
    for number, cells in _stored_rows(sheet).items():
        if number <= above:
            continue
        row = [""] * len(header.cells)
        for at in wanted & cells.keys():
            cell = cells[at]
            if (at in strict or header.is_exact) and cell.value is None and cell.data_type == "n":
                with_formulas = with_formulas or _open(file, header.table, data_only=False)
                require(
                    with_formulas[sheet.title].cell(number, at + 1).value is None,
                    f"{header.table}, cell {cell.coordinate} is a formula with no saved result. "
                    "Open the file in a spreadsheet, and save it again.",
                )
            if at in strict:
                row[at] = _shown(header.table, cell)
            else:
                row[at] = _formatted(header.table, cell) if header.is_exact else as_text(cell.value)
        if row[strict[0]] != header.cells[strict[0]]:  # a repeated header
            yield number, row


def _stored_rows(sheet: Any) -> dict[int, dict[int, Any]]:
    """Cells by row number and place. `iter_rows` would create every cell up to a stray one."""
    rows: dict[int, dict[int, Any]] = defaultdict(dict)
    for (row, column), cell in sheet._cells.items():
        rows[row][column - 1] = cell
    return dict(sorted(rows.items()))


def _spread_merged_cells(sheet: Any, above: int) -> None:
    """A merged label stands for each of its rows."""
    for merged in list(sheet.merged_cells.ranges):
        if merged.min_row > above and merged.min_col == merged.max_col:
            sheet.unmerge_cells(str(merged))
            first, *others = (row[0] for row in sheet[str(merged)])
            for cell in others:
                cell.value = first.value
                cell.number_format = first.number_format


def _open(file: IO[bytes], table: str, data_only: bool) -> Any:
    import openpyxl  # slow to import

    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= _MOST_UNPACKED_BYTES:
            with warnings.catch_warnings(action="ignore"):
                return openpyxl.load_workbook(file, data_only=data_only, keep_links=False)
    except StorageError:
        raise
    except Exception as error:  # zip, XML and openpyxl's own errors share no narrower base
        raise InputError(
            f"{table} is not a whole .xlsx workbook ({error}). Save it again."
        ) from error
    raise InputError(f"{table} unpacks to over the limit of 1 GB. Save it as CSV or Parquet.")


def _find_header(book: Any, header: Header) -> tuple[Any, int]:
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tops = [(sheet, _top_rows(sheet)) for sheet in sheets]
    for fits in (header.fits, header.may_fit):
        firsts = ((sheet, next((n for n in top if fits(top[n])), 0), top) for sheet, top in tops)
        if found := [(sheet, number, top[number]) for sheet, number, top in firsts if number]:
            require(
                len(found) == 1,
                f"{header.table} has several sheets that could be meant: "
                f"{', '.join(sheet.title for sheet, *_ in found)}. Keep one, or save it alone.",
            )
            sheet, number, cells = found[0]
            header.adopt(cells)
            return sheet, number
    raise header.absence()


def _top_rows(sheet: Any) -> dict[int, list[str]]:
    return {
        number: [as_text(cells[at].value) if at in cells else "" for at in range(max(cells) + 1)]
        for number, cells in _stored_rows(sheet).items()
        if number <= SEARCHED_ROWS
    }


def _shown(table: str, cell: Any) -> str:
    if cell.data_type == "e" or (cell.is_date and cell.value is not None):
        kind = "an error" if cell.data_type == "e" else "a date, which may once have been a name"
        raise InputError(
            f"{table}, cell {cell.coordinate} holds {kind} ({cell.value}). Format the column as "
            "text, and type it again."
        )
    text = as_text(cell.value)
    is_padded = cell.data_type == "n" and text.isdigit() and re.fullmatch("0+", cell.number_format)
    return text.zfill(len(cell.number_format)) if is_padded else text


def _formatted(table: str, cell: Any) -> str:
    """Also for a cell that may hold a date, or a price that ends in zeros."""
    if cell.is_date and cell.value is not None:
        return str(cell.value).removesuffix(" 00:00:00")
    decimals = _DECIMALS.search(cell.number_format)
    if decimals and cell.data_type == "n" and cell.value is not None:
        padded = f"{cell.value:.{len(decimals[1])}f}"
        if float(padded) == round(cell.value, 12):  # a formula leaves noise in the last digits
            return padded
    return _shown(table, cell)
