"""A result as a workbook. Whatever Excel would round, reinterpret or refuse is written as text."""

from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook
from xlsxwriter import Workbook
from xlsxwriter.exceptions import XlsxWriterException

from mql.data.rows import Rows
from mql.errors import Error
from mql.wording import cell_text, listing

MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS, _MAX_DIGITS = 1_048_575, 16_384, 32_767, 15
_TIME_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
_TIME_TYPES: dict[str, Any] = {
    "date": date,
    "timestamp": datetime,
    "timestamp_s": datetime,
    "timestamp_ms": datetime,
    "timestamp_ns": datetime,
    "time": time,
}
_FIRST_SHEET = "Sheet1"
_OTHER_FORMAT = "write a .csv or .parquet file instead"


class _AllDigits(float):
    """XlsxWriter formats a number to 16 digits, and a double may need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self).upper().removesuffix(".0")


def check_no_other_sheets(path: Path, sheet_name: str | None) -> None:
    """A workbook is written whole, so any sheet that is not written again would be lost."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            names = workbook.sheet_names
    except (FileNotFoundError, CalamineError):  # One with a password cannot be looked into.
        names = ["that cannot be read"] if path.exists() and path.read_bytes().startswith(b"\xd0\xcf") else []
    if others := [name for name in names if name.lower() != (sheet_name or _FIRST_SHEET).lower()]:
        raise Error(
            f"{path} has the sheet{'s' if len(others) > 1 else ''} {listing(others)}, which writing it would delete",
            "write to another file, or replace the whole workbook with the option OVERWRITE",
        )


def write_xlsx(rows: Rows, path: Path, sheet_name: str | None) -> None:
    if len(rows) > MAX_ROWS or len(rows.columns) > _MAX_COLUMNS:
        raise Error(
            f"a sheet holds at most {MAX_ROWS:,} rows and {_MAX_COLUMNS:,} columns", f"add a LIMIT, or {_OTHER_FORMAT}"
        )
    try:
        workbook = Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": len(rows) > 200_000})
        sheet = workbook.add_worksheet(sheet_name or _FIRST_SHEET)
        # Not `with workbook`, which would pack all the rows so far before Ctrl-C could get through.
        with sheet.row_data_fh:
            _fill(workbook, sheet, rows)
            workbook.close()
    except XlsxWriterException as error:
        raise Error(f"cannot write the workbook: {error}", "check SHEET and the free space") from None


def _fill(workbook: Workbook, sheet: Any, rows: Rows) -> None:
    formats = {kind: workbook.add_format({"num_format": spelling}) for kind, spelling in _TIME_FORMATS.items()}
    time_types = [_TIME_TYPES.get(column.type.id) for column in rows.columns]
    sample = list(rows.slice(0, 100).tuples(for_display=True))
    bold = workbook.add_format({"bold": True})
    for at, (name, _) in enumerate(rows.columns):
        sheet.set_column(
            at, at, min(60, 2 + max(len(name), 8, *(len(cell_text(row[at], rounded=True)) for row in sample)))
        )
        _write_text(sheet, 0, at, name, bold)
    sheet.freeze_panes(1, 0)

    for number, row in enumerate(rows.tuples(for_display=True), 1):
        for at, value in enumerate(row):
            if value is None:
                continue
            if isinstance(value, bool):
                sheet.write_boolean(number, at, value)
            elif _is_exact_number(value):
                sheet.write_number(number, at, _AllDigits(value) if isinstance(value, float) else value)
            elif (kind := time_types[at]) and (moment := _excel_time(value, kind)) is not None:
                sheet.write_datetime(number, at, moment, formats[kind])
            else:
                _write_text(sheet, number, at, cell_text(value), None)


def _is_exact_number(value: Any) -> bool:
    if isinstance(value, float):
        return abs(value) < 1e308  # The most that Excel holds.
    if isinstance(value, Decimal):
        return (
            len("".join(map(str, value.as_tuple().digits)).rstrip("0")) <= _MAX_DIGITS
            and value.adjusted() < _MAX_DIGITS
        )
    return isinstance(value, int) and abs(value) < 10**_MAX_DIGITS


def _excel_time(text: str, kind: Any) -> Any:
    """Excel's calendar is sound from March 1900, and its clock counts milliseconds."""
    if len(text.partition(".")[2]) > 3 or (kind is not time and text < "1900-03"):
        return None
    try:
        return kind.fromisoformat(text)
    except ValueError:  # Such as infinity.
        return None


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if len(text) > _MAX_CHARACTERS:
        raise Error(
            f"a value in row {row:,} is longer than the {_MAX_CHARACTERS:,} characters of a cell", _OTHER_FORMAT
        )
    sheet.write_string(row, column, text, style)
