"""The ways to write a result. All but a table on a terminal give every row and every digit."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, TextIO

from mql.data.files import formulas
from mql.result import Result
from mql.shell.table import write_table
from mql.wording import cell_text, printable


def write_result(result: Result, out: TextIO, form: str, escape_formulas: bool) -> None:
    if form == "csv":
        _write_csv(result, out, escape_formulas)
    else:
        FORMATS[form](result, out)


def _write_csv(result: Result, out: TextIO, escape_formulas: bool = True) -> None:
    safe: Callable[[str], str] = printable if out.isatty() else str
    inert: Callable[[str], str] = formulas.escaped if escape_formulas else str
    spellings = [inert if formulas.is_written_as_text(kind) else str for _, kind in result.rows.columns]
    writer = csv.writer(_LineFeeds(out))
    writer.writerow(safe(inert(name)) for name in result.columns)
    writer.writerows(
        ["" if value is None else safe(spell(cell_text(value))) for spell, value in zip(spellings, row, strict=True)]
        for row in result.for_display()
    )


class _LineFeeds:
    """The csv module quotes a carriage return only if its lines end with one, so they are trimmed here."""

    def __init__(self, out: TextIO) -> None:
        self._out = out

    def write(self, line: str) -> int:
        return self._out.write(line[:-2] + "\n")


def _write_json(result: Result, out: TextIO) -> None:
    out.write("[")
    for number, row in enumerate(_objects(result)):
        out.write(f"{',' if number else ''}\n  {row}")
    out.write("\n]\n" if len(result) else "]\n")


def _write_json_lines(result: Result, out: TextIO) -> None:
    out.writelines(f"{row}\n" for row in _objects(result))


def _objects(result: Result) -> Iterator[str]:
    names: list[str] = []
    for name in result.columns:
        while name in names:  # A reader would keep only one of two equal keys.
            name += "_1"
        names.append(name)
    return (_json(dict(zip(names, row, strict=True))) for row in result.for_display())


def _json(value: Any) -> str:
    match value:
        case float() if not math.isfinite(value):
            return f'"{json.dumps(value)}"'
        case Decimal():
            return str(value)
        case list() | tuple():
            return "[" + ", ".join(map(_json, value)) + "]"
        case dict():
            return "{" + ", ".join(f"{_json(cell_text(key))}: {_json(item)}" for key, item in value.items()) + "}"
        case str():
            return json.dumps(value, ensure_ascii=printable(value) != value)
    return json.dumps(value)


def _write_markdown(result: Result, out: TextIO) -> None:
    def line(texts: Iterable[str]) -> str:
        escaped = (re.sub(r"[\\|`*<&~]|\](?=[(\[])|\b_|_\b", r"\\\g<0>", printable(text)) for text in texts)
        return f"| {' | '.join(escaped)} |\n"

    out.write(line(result.columns) + line(["---"] * len(result.columns)))
    out.writelines(line(map(cell_text, row)) for row in result.for_display())


FORMATS: dict[str, Callable[[Result, TextIO], None]] = {
    "table": write_table,
    "csv": _write_csv,
    "json": _write_json,
    "jsonl": _write_json_lines,
    "markdown": _write_markdown,
}
