"""The ways to write a result. All but a table on a terminal give every row and every digit."""

import re
from collections.abc import Callable, Iterator
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc

from mql.data.files import formulas
from mql.data.rows import Rows
from mql.data.texts import (
    as_one_text,
    concatenated,
    each_distinct,
    heading_of,
    holds_text,
    in_batches,
    json_string,
    json_texts,
    plain_texts,
    printable_texts,
    replaced,
)
from mql.data.types import SqlType
from mql.result import Result
from mql.shell.table import write_table

_MARKUP = re.compile(r"[\\|`*<&~]|\](?=[(\[])|\b_|_\b")
# The same without looking ahead, which RE2 cannot.
_MAY_BE_MARKUP = r"[\\|`*<&~]|\][(\[]|\b_|_\b"


def write_result(result: Result, out: TextIO, form: str, escape_formulas: bool) -> None:
    if form == "csv":
        _write_csv(result, out, escape_formulas)
    else:
        FORMATS[form](result, out)


def _write_csv(result: Result, out: TextIO, escape_formulas: bool = True) -> None:
    is_terminal = out.isatty()
    # Alone on its line, an empty field would read as a blank line.
    needs_quotes = '[,"\r\n]|^$' if len(result.columns) == 1 else '[,"\r\n]'

    def field(values: pa.ChunkedArray, kind: SqlType) -> pa.Array:
        texts = plain_texts(values, kind, null="")
        if kind.is_number and len(result.columns) > 1:
            return texts
        if escape_formulas and formulas.is_written_as_text(kind):
            texts = replaced(texts, formulas.OPENING, lambda some: concatenated("'", some))
        texts = printable_texts(texts) if is_terminal else texts
        return replaced(texts, needs_quotes, lambda some: concatenated('"', pc.replace_substring(some, '"', '""'), '"'))

    def lines(rows: Rows) -> str:
        return as_one_text(concatenated(concatenated(*rows.map_columns(field), separator=","), "\n"))

    out.write(lines(heading_of(result.rows)))
    out.writelines(in_batches(result.rows, lines))


def _write_json(result: Result, out: TextIO) -> None:
    batches = _objects(result, ",\n  ", "")
    out.write("[" + next(batches, "").removeprefix(","))
    out.writelines(batches)
    out.write("\n]\n" if len(result) else "]\n")


def _write_json_lines(result: Result, out: TextIO) -> None:
    out.writelines(_objects(result, "", "\n"))


def _objects(result: Result, before: str, after: str) -> Iterator[str]:
    names: list[str] = []
    for name in result.columns:
        while name in names:  # A reader would keep only one of two equal keys.
            name += "_1"
        names.append(name)
    keys = [f"{', ' if at else before + '{'}{json_string(name)}: " for at, name in enumerate(names)]

    def objects(rows: Rows) -> str:
        members = (part for member in zip(keys, rows.map_columns(json_texts), strict=True) for part in member)
        return as_one_text(concatenated(*members, "}" + after))

    return in_batches(result.rows, objects)


def _write_markdown(result: Result, out: TextIO) -> None:
    escaped = each_distinct(lambda text: _MARKUP.sub(r"\\\g<0>", text))

    def cell(values: pa.ChunkedArray, kind: SqlType) -> pa.Array:
        texts = plain_texts(values, kind)
        return replaced(printable_texts(texts), _MAY_BE_MARKUP, escaped) if holds_text(kind) else texts

    def lines(rows: Rows) -> str:
        return as_one_text(concatenated("| ", concatenated(*rows.map_columns(cell), separator=" | "), " |\n"))

    out.write(lines(heading_of(result.rows)) + "| --- " * len(result.columns) + "|\n")
    out.writelines(in_batches(result.rows, lines))


FORMATS: dict[str, Callable[[Result, TextIO], None]] = {
    "table": write_table,
    "csv": _write_csv,
    "json": _write_json,
    "jsonl": _write_json_lines,
    "markdown": _write_markdown,
}
