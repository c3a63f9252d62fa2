"""The output formats, a cell at a time."""

import csv
import io
import json
import math
import re
from decimal import Decimal
from itertools import zip_longest
from numbers import Number

from mql.data.files import formulas
from mql.wording import cell_text, counted, printable, width


def as_csv(result):
    def line(texts):
        out = io.StringIO()
        csv.writer(out).writerow(texts)
        return out.getvalue().removesuffix("\r\n") + "\n"

    def field(value, kind):
        text = "" if value is None else cell_text(value)
        return formulas.escaped(text) if formulas.is_written_as_text(kind) else text

    kinds = [kind for _, kind in result.rows.columns]
    rows = (map(field, row, kinds) for row in result.for_display())
    return "".join(map(line, [map(formulas.escaped, result.columns), *rows]))


def _json(value):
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


def as_jsonl(result):
    return "".join(_json(dict(zip(result.columns, row, strict=True))) + "\n" for row in result.for_display())


def as_json(result):
    objects = as_jsonl(result).split("\n")[:-1]
    return "[\n  " + ",\n  ".join(objects) + "\n]\n" if objects else "[]\n"


def as_markdown(result):
    def line(texts):
        escaped = (re.sub(r"[\\|`*<&~]|\](?=[(\[])|\b_|_\b", r"\\\g<0>", printable(text)) for text in texts)
        return f"| {' | '.join(escaped)} |\n"

    rows = (map(cell_text, row) for row in result.for_display())
    return "".join(map(line, [result.columns, ["---"] * len(result.columns), *rows]))


def as_table(result):
    rows, places = list(result.for_display()), range(len(result.columns))
    heading = [[printable(name)] for name in result.columns]
    cells = [[list(map(printable, cell_text(value).split("\n"))) for value in row] for row in rows]
    widths = [max(width(text) for row in (heading, *cells) for text in row[at]) for at in places]
    numeric = [
        all(isinstance(row[at], Number | None) and not isinstance(row[at], bool) for row in rows) for at in places
    ]

    def lines(row):
        for texts in zip_longest(*row, fillvalue=""):
            gaps = [" " * (widths[at] - width(texts[at])) for at in places]
            yield "  ".join(gaps[at] + texts[at] if numeric[at] else texts[at] + gaps[at] for at in places).rstrip()

    rule, footer = "  ".join("-" * space for space in widths), f"({counted(len(rows), 'row')})"
    return "\n".join([*lines(heading), rule, *(line for row in cells for line in lines(row)), footer, ""])


FORMATS = {"table": as_table, "csv": as_csv, "json": as_json, "jsonl": as_jsonl, "markdown": as_markdown}
