"""A sheet of a workbook as comma-separated text, so that one set of rules finds its header and types."""

import csv
from collections.abc import Callable, Iterator
from datetime import datetime, time, timedelta
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mql.data.files.reading import ReadOptions, Report
from mql.data.files.spellings import needs_decimal_comma
from mql.data.files.text import TextFile
from mql.data.scratch import Scratch
from mql.data.waiting import awaited, started
from mql.errors import Error
from mql.wording import did_you_mean, listing


def sheet_as_text(scratch: Scratch, path: Path, options: ReadOptions, report: Report) -> TextFile:
    def read() -> CalamineSheet:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            return _choose_sheet(workbook, options.sheet, report)

    heed = scratch.database.stop.heed
    try:
        sheet = awaited(started(read), heed)  # The library cannot be stopped.
    except CalamineError as error:
        if "Cell limit" in str(error):  # The library holds the whole rectangle around a sheet's values.
            hint = "delete the stray rows and columns, or save the data as CSV"
            raise Error(f"a sheet of {path} is too large: {error}", hint) from None
        hint = "save it again as xlsx without a password; unpack it if it is a zip archive"
        raise Error(f"{path} cannot be read as a workbook: {error}", hint) from None
    copy = scratch.file()
    with copy.open("w", encoding="utf-8", newline="") as out:
        if sheet.start:
            marks = _decimal_marks(sheet, options.decimal, heed)
            writer = csv.writer(out)
            for row in _rows(sheet):
                heed()
                writer.writerow(() if _is_blank(row) else map(_cell_text, row, marks))
    return TextFile(copy, "utf-8", sheet=f"sheet {sheet.name} of {path}")


def _choose_sheet(workbook: CalamineWorkbook, wanted: str | None, report: Report) -> CalamineSheet:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    read = partial(workbook.get_sheet_by_name, load_merged_cells=True)
    if wanted is None:
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        filled = (sheet for sheet in map(read, visible) if sheet.start)
        first = next(filled, None)
        if first is None:
            raise Error("the workbook is empty", "check the file, or name a hidden sheet with SHEET")
        chosen = next((sheet for sheet in chain([first], filled) if not _is_prose(sheet)), first)
        if others := [name for name in visible[visible.index(first.name) :] if name != chosen.name]:
            report.cautions.append(f"read the sheet {chosen.name}; SHEET chooses among the others: {listing(others)}")
    else:
        by_key = {str(number): name for number, name in enumerate(names, 1)} | {name.lower(): name for name in names}
        if wanted.lower() not in by_key:
            raise Error(f"there is no sheet {wanted}", did_you_mean(wanted, names, f"the sheets are {listing(names)}"))
        chosen = read(by_key[wanted.lower()])
    report.choices.append(f"sheet {chosen.name}")
    return chosen


def _is_prose(sheet: CalamineSheet) -> bool:
    """A cover or a page of notes: a few phrases in one column."""
    if sheet.width > 1 or sheet.height > 50:
        return False
    return all(isinstance(cell, str) and (not cell or " " in cell) for (cell,) in sheet.to_python()[sheet.height > 1 :])


def _rows(sheet: CalamineSheet) -> Iterator[list[Any]]:
    """A cell that is merged down a column, such as a receipt's number beside its lines, counts in each of its rows."""
    first_column = sheet.start[1] if sheet.start else 0
    continued: dict[int, list[int]] = {}
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or []:
        for row in range(top + 1, min(bottom, sheet.total_height) + 1) if left == right else ():
            continued.setdefault(row, []).append(left - first_column)
    above: list[Any] = []
    for number, row_cells in enumerate(sheet.iter_rows()):
        cells = list(row_cells)
        for at in continued.get(number, ()):
            if 0 <= at < min(len(cells), len(above)):
                cells[at] = above[at]
        yield (above := cells)


def _is_blank(row: list[Any]) -> bool:
    return row.count("") == len(row)


def _decimal_marks(sheet: CalamineSheet, given: str | None, heed: Callable[[], None]) -> list[str]:
    """A column is read with one mark, so its true numbers must be written with that of the numbers typed as text."""
    marks = [given or "."] * (sheet.total_width + 1)
    for row in () if given else filterfalse(_is_blank, sheet.iter_rows()):
        heed()
        for at, cell in enumerate(row):
            if isinstance(cell, str) and marks[at] == "." and needs_decimal_comma(cell.strip()):
                marks[at] = ","
    return marks


def _cell_text(value: Any, mark: str) -> str:
    match value:
        case float() if value.is_integer() and abs(value) < 1e15:  # Every number of a workbook is a float.
            return str(int(value))
        case float():
            return (f"{value:.16e}" if abs(value) >= 1e15 else str(value)).replace(".", mark)
        case datetime() if value.time() == time():
            return value.date().isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value < timedelta())}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)
