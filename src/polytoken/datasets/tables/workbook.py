"""Excel workbooks: the sheet that holds the table, with the values that Excel shows."""

import io
import re
import warnings
import zipfile
from collections.abc import Sequence
from typing import Any

from polytoken.datasets.tables.grid import extent, find_header, grid_table, names_found
from polytoken.datasets.tables.table import MAX_TABLE_BYTES, Table, check_size, listed

Sheet = list[list[Any]]

MAX_SHEET_ROWS = 2**20

# XML has no control characters, so a workbook spells a carriage return as _x000D_.
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")


def read_workbook(name: str, data: bytes, expect: Sequence[str]) -> Table:
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of each style or extension that it skips
            sheets = _read_sheets(data)
    except Exception as error:  # damage surfaces as any error of the zip, XML or openpyxl layers
        raise ValueError(f"{name}: cannot be read as an xlsx workbook: {error}") from error
    if not sheets:
        raise ValueError(f"{name}: the table is empty")
    title = _choose_sheet(name, sheets, expect)
    rows = sheets[title]
    top = find_header(rows, expect)
    rows[top] += [None] * (max(map(len, rows)) - len(rows[top]))  # a note beside the table shifts no cells
    return grid_table(name, rows, top, unit="row" if len(sheets) == 1 else f"sheet {title!r}, row")


def _choose_sheet(name: str, sheets: dict[str, Sheet], expect: Sequence[str]) -> str:
    def fit(rows: Sheet) -> tuple[int, bool, bool]:
        top = find_header(rows, expect)
        # A sheet that describes the columns holds their names too, but not as its own header.
        own_header = top == find_header(rows, ()) or not rows[top - 1]
        return names_found(rows[top], expect), any(rows[top + 1 :]), own_header

    fits = {title: fit(rows) for title, rows in sheets.items()}
    best = [title for title in sheets if fits[title] == max(fits.values())]
    if len(best) > 1 and expect and fits[best[0]][0] == len(expect):
        raise ValueError(f"{name}: the sheets {listed(best)} all have these columns; save one as a file of its own")
    largest = max(best, key=lambda title: sum(map(len, sheets[title])))
    if len(best) > 1 and not expect:
        warnings.warn(f"{name}: only the largest sheet, {largest!r}, was read", stacklevel=2)
    return largest


def _read_sheets(data: bytes) -> dict[str, Sheet]:
    """Return the rows of each visible sheet that has any, each row up to its last filled cell."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
            raise ValueError(f"unpacks to more than the limit of {MAX_TABLE_BYTES // 2**20:,} MiB")
    sheets = {}
    results = None
    for sheet in load_workbook(io.BytesIO(data), read_only=True).worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # many writers state a wrong size
        rows: Sheet = []
        formulas = False
        widest = filled = 0
        for cells in sheet.iter_rows():
            formulas = formulas or any(cell.data_type == "f" for cell in cells)
            row = [_value(cell) for cell in cells]
            rows.append(row[: extent(row)])
            widest, filled = max(widest, len(rows[-1])), filled + bool(rows[-1])
            check_size(f"sheet {sheet.title!r}", filled, widest)
            if len(rows) > MAX_SHEET_ROWS:
                raise ValueError(f"sheet {sheet.title!r} passes Excel's limit of {MAX_SHEET_ROWS:,} rows")
        if formulas:
            results = results or load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            _fill_in_results(rows, results[sheet.title])
        if filled:
            sheets[sheet.title] = rows
    return sheets


def _fill_in_results(rows: Sheet, results: Any) -> None:
    """Replace each formula by its saved result. One never calculated keeps its text, so it is no silent blank."""
    results.reset_dimensions()
    for row, cells in zip(rows, results.iter_rows(), strict=True):
        for position, cell in enumerate(cells[: len(row)]):
            if cell.value is not None or cell.data_type != "n":
                row[position] = _value(cell)
        del row[extent(row) :]


def _value(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "f" and not isinstance(value, str):
        return getattr(value, "text", None) or "="
    if isinstance(value, str) and "_x00" in value:
        return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    return value
