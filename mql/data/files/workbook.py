"""A sheet of a workbook as comma-separated text, so that one set of rules finds its header and types."""

import csv
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, time, timedelta
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mql.data.files.archives import Contents
from mql.data.files.reading import ReadOptions, Report
from mql.data.files.spellings import needs_decimal_comma
from mql.data.files.text import TextFile
from mql.data.files.xlsx import column_letters
from mql.data.names import named_like_code
from mql.data.scratch import Scratch
from mql.data.stop import awaited, started
from mql.errors import Error
from mql.wording import did_you_mean, listing

# The row and column, from 0, of its first and its last cell.
_Range = tuple[tuple[int, int], tuple[int, int]]

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_MOST_LINES_ABOVE = 50


def sheet_as_text(scratch: Scratch, file: Contents, options: ReadOptions, report: Report) -> TextFile:
    def read() -> CalamineSheet:
        with file.path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            return _choose_sheet(workbook, options.sheet, not is_ods, report)

    path, check_cancelled, is_ods = file.name, scratch.database.stop.check_cancelled, _is_ods(file.path)
    try:
        sheet = awaited(started(read), check_cancelled)  # The library cannot be stopped.
    except CalamineError as error:
        if "Cell limit" in str(error):  # The library holds the whole rectangle around a sheet's values.
            hint = "delete the stray rows and columns, or save the data as CSV"
            raise Error(f"a sheet of {path} is too large: {error}", hint) from None
        hint = "save it again as xlsx without a password"
        raise Error(f"{path} cannot be read as a workbook: {error}", hint) from None
    marks = _decimal_marks(sheet, options.decimal, check_cancelled)
    merged = _merged_in_ods(file.path, sheet.name, check_cancelled) if is_ods else sheet.merged_cell_ranges or []
    copy = scratch.file()
    with copy.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        for row in _rows(sheet, merged, report):
            check_cancelled()
            writer.writerow(() if _is_blank(row) else map(_cell_text, row, marks))
    return TextFile(copy, "utf-8", f"sheet {sheet.name} of {path}", is_sheet=True)


def _choose_sheet(workbook: CalamineWorkbook, wanted: str | None, with_merges: bool, report: Report) -> CalamineSheet:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    read = partial(workbook.get_sheet_by_name, load_merged_cells=with_merges)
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
        if not chosen.start:
            raise Error(f"the sheet {chosen.name} is empty", f"the sheets are {listing(names)}")
    report.choices.append(f"sheet {chosen.name}")
    return chosen


def _is_prose(sheet: CalamineSheet) -> bool:
    """A cover or a page of notes: a few phrases in one column."""
    if sheet.width > 1 or sheet.height > 50:
        return False
    return all(isinstance(cell, str) and (not cell or " " in cell) for (cell,) in sheet.to_python()[sheet.height > 1 :])


def _rows(sheet: CalamineSheet, merged: Sequence[_Range], report: Report) -> Iterator[list[Any]]:
    """A merged label counts in each of its rows. A merged amount stands once, so that sums are right."""
    first_column = sheet.start[1] if sheet.start else 0
    continued: dict[int, list[int]] = {}
    for (top, left), (bottom, _) in merged:
        for row in range(top + 1, min(bottom, sheet.total_height) + 1):
            continued.setdefault(row, []).append(left - first_column)
    # Each column's name is taken to be the last text above its first number.
    names: dict[int, str] = {}
    has_numbers: set[int] = set()
    repeated, single = set(), set()
    above: list[Any] = []
    for number, row_cells in enumerate(sheet.iter_rows()):
        cells = list(row_cells)
        for at in continued.get(number, ()):
            if not 0 <= at < min(len(cells), len(above)) or above[at] == "":
                continue
            if at and _is_amount(above[at]) and not named_like_code(names.get(at, "")):
                single.add(at)
            elif len(above) - above.count("") > 1 or len(cells) > cells.count(""):  # Else it is a tall title.
                cells[at] = above[at]
                repeated.add(at)
        for at, cell in enumerate(cells if continued and number < _MOST_LINES_ABOVE else ()):
            if _is_amount(cell):
                has_numbers.add(at)
            elif isinstance(cell, str) and cell and at not in has_numbers:
                names[at] = cell
        yield (above := cells)
    for places, how in (
        (repeated, "count in each of their rows"),
        (single, "are numbers, and stand only in their first"),
    ):
        if places:
            letters = listing(column_letters(first_column + at) for at in sorted(places))
            report.cautions.append(f"the merged cells in column{'s' if len(places) > 1 else ''} {letters} {how}")


def _is_amount(cell: Any) -> bool:
    return isinstance(cell, int | float | timedelta) and not isinstance(cell, bool)


def _is_ods(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "content.xml" in archive.namelist()
    return False


def _merged_in_ods(path: Path, sheet: str, check_cancelled: Callable[[], None]) -> list[_Range]:
    """calamine gives the merged cells of other workbooks, but not of these."""
    merged, row, column, is_wanted = [], 0, 0, False
    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        try:
            for event, element in ElementTree.iterparse(content, ("start", "end")):
                tag = element.tag.removeprefix(_ODS)
                if (event, tag) == ("start", "table"):
                    row, is_wanted = 0, element.get(f"{_ODS}name") == sheet
                elif (event, tag) == ("end", "table-row"):
                    check_cancelled()
                    row, column = row + int(element.get(f"{_ODS}number-rows-repeated", 1)), 0
                    element.clear()
                elif event == "end" and tag in ("table-cell", "covered-table-cell"):
                    if is_wanted and (height := int(element.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                        merged.append(((row, column), (row + height - 1, column)))
                    column += int(element.get(f"{_ODS}number-columns-repeated", 1))
        except (ElementTree.ParseError, ValueError) as error:
            raise Error(f"the sheet {sheet} is damaged: {error}", "open the workbook, and save it again") from None
    return merged


def _is_blank(row: list[Any]) -> bool:
    return row.count("") == len(row)


def _decimal_marks(sheet: CalamineSheet, given: str | None, check_cancelled: Callable[[], None]) -> list[str]:
    """A column is read with one mark, so its true numbers must be written with that of the numbers typed as text."""
    marks = [given or "."] * (sheet.total_width + 1)
    for row in () if given else filterfalse(_is_blank, sheet.iter_rows()):
        check_cancelled()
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
            return f"{'-' if value < timedelta() else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)
