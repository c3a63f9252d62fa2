"""A result as aligned text. On a terminal it is made for reading, and a last line sums it up.

A column's name and type decide how its values are shown, so a query over a result looks the same.
"""

import math
import shutil
import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress, zip_longest
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.operator import size_in_words
from mql.data.arrow import from_numpy, to_numpy
from mql.data.rows import Rows
from mql.data.texts import (
    as_one_text,
    blanks,
    concatenated,
    heading_of,
    holds_text,
    in_batches,
    plain_texts,
    printable_texts,
    widths_of,
)
from mql.data.types import VARCHAR
from mql.result import Result
from mql.shell.styles import BOLD, DIM, styled
from mql.wording import cell_text, counted, listing, printable, shortened, width

_BARS = "▁▂▃▄▅▆▇█"
_SPELT_OUT = 6


class Shown(NamedTuple):
    name: str
    texts: list[str]
    is_number: bool = False
    # The width that it keeps even at the cost of later columns.
    space: int = 0


def readable(result: Result, most_rows: int | None, screen: int, has_bars: bool = True) -> list[Shown]:
    rows, forms = list(result.for_display(most_rows)), _forms(result)
    bars = min(max(screen * 3 // 8, 1), 60)
    shown: list[Shown] = []
    for at, field in enumerate(result.arrow().schema):
        values, form = [row[at] for row in rows], forms[at]
        if pa.types.is_floating(field.type):
            shown.append(Shown(field.name, _decimals(values), True))
        elif form == "points" and has_bars:
            shown.append(Shown(field.name, _each(lambda points: _series(points, bars), values), space=bars))
        elif form == "rhs" and at and forms[at - 1] == "lhs":
            shown[-1] = Shown("lhs => rhs", _rules(shown[-1].texts, _each(_pattern, values), screen), space=screen // 2)
        elif form in ("items", "sequence", "lhs", "rhs"):
            shown.append(Shown(field.name, _each(_pattern, values), space=screen // 2))
        else:
            texts = [cell_text(value, rounded=True) for value in values]
            shown.append(Shown(field.name, texts, pa.types.is_integer(field.type) or pa.types.is_decimal(field.type)))
    return shown


def noun(result: Result) -> str:
    """What each row is."""
    forms = set(_forms(result))
    if {"lhs", "rhs"} <= forms:
        return "rule"
    if "support" in result.columns and forms & {"items", "sequence"}:
        return "itemset" if "items" in forms else "sequence"
    return "row"


def _forms(result: Result) -> list[str]:
    """Each column's name if it holds lists, as all with a form of their own do."""

    def fits(name: str, kind: pa.DataType) -> bool:
        if not hasattr(kind, "value_field"):
            return False
        if name == "points":
            return any(
                test(kind.value_type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
            )
        return name != "sequence" or hasattr(kind.value_type, "value_field")

    return [field.name if fits(field.name, field.type) else "" for field in result.arrow().schema]


def _each(text: Callable[[Any], str], values: Sequence[Any]) -> list[str]:
    return ["NULL" if value is None else text(value) for value in values]


def _pattern(items: Sequence[Any]) -> str:
    if items and all(isinstance(item, list) for item in items):
        return f"<{' '.join(map(_pattern, items))}>"
    return f"{{{cell_text(list(items), rounded=True)[1:-1]}}}"


def _rules(lefts: Sequence[str], rights: Sequence[str], screen: int) -> list[str]:
    space = max(map(width, lefts), default=0)
    if space + max(map(width, rights), default=0) + 4 > screen // 2:  # Too wide to line the arrows up.
        space = 0
    return [f"{' ' * (space - width(left))}{left} => {right}" for left, right in zip(lefts, rights, strict=True)]


def _decimals(values: Sequence[float | None]) -> list[str]:
    """One number of places for the column, so that the points line up, and no more than it needs."""
    plain = {value for value in values if value is not None and (value == 0 or 1e-4 <= abs(value) < 1e15)}
    smallest = min((abs(value) for value in plain if value), default=1)
    most = 2 if smallest >= 1000 else max(4, 2 - math.floor(math.log10(smallest)))
    places = next((n for n in range(1, most) if all(math.isclose(v, round(v, n), rel_tol=1e-15) for v in plain)), most)
    return _each(lambda value: f"{value:.{places}f}" if value in plain else f"{value:.4g}", values)


def _series(points: Sequence[Any], cells: int) -> str:
    values = np.array(points, float)
    known = values[np.isfinite(values)]
    if not len(known):
        return cell_text(list(points), rounded=True)
    low, high = float(known.min()), float(known.max())
    heights = (values / 2 - low / 2) / ((high / 2 - low / 2) or 1)  # In halves, whose difference cannot overflow.
    usual, bars = np.median(heights[np.isfinite(heights)]), ""
    for part in np.array_split(heights, min(cells, len(heights))):
        part = part[np.isfinite(part)]
        # The most unusual point stands for its stretch, where a mean would hide a spike.
        bars += _BARS[round(part[np.abs(part - usual).argmax()] * (len(_BARS) - 1))] if len(part) else "·"
    if len(points) <= _SPELT_OUT:
        return f"{bars} {cell_text(list(points), rounded=True)}"
    return f"{bars} {len(points):,} points, {low:.6g} to {high:.6g}"


TERMINAL_ROWS = 40
_GAP = "  "
_NARROWEST = 18
_MOST_LINES = 60


class FittedTable(NamedTuple):
    heading: list[str]
    rule: str
    rows: list[str]
    footer: list[str]


def write_table(result: Result, out: TextIO) -> None:
    """Every value in full, for a pipe or a file."""
    _write_drawing(result, out, None)
    out.writelines(_whole(result))


def write_for_reading(result: Result, out: TextIO, most_rows: int | None, seconds: float | None) -> None:
    """For a terminal."""
    _write_drawing(result, out, most_rows)
    screen, is_unicode = shutil.get_terminal_size().columns, out.encoding.lower().startswith("utf")
    columns = readable(result, most_rows, screen, is_unicode)
    table = fitted(columns, summary(result, len(columns[0].texts), seconds), screen, "─" if is_unicode else "-")
    lines = chain(
        (styled(line, BOLD, out) for line in table.heading),
        [styled(table.rule, DIM, out), *table.rows],
        (styled(line, DIM, out) for line in table.footer),
    )
    out.writelines(line + "\n" for line in lines)


def fitted(columns: Sequence[Shown], footer: str, screen: int, dash: str) -> FittedTable:
    names, numeric = [printable(column.name) for column in columns], [column.is_number for column in columns]
    cells = [list(map(_lines, column.texts)) for column in columns]
    widths = [max(map(width, chain([name], *texts))) for name, texts in zip(names, cells, strict=True)]
    widths = _narrowed(widths, numeric, screen, [column.space for column in columns])
    if left_out := names[len(widths) :]:
        footer += f"; no room for {listing(left_out)}"

    def lines(row: Sequence[Sequence[str]]) -> Iterator[str]:
        return _row([_wrapped(cell, space) for cell, space in zip(row, widths, strict=False)], widths, numeric)

    return FittedTable(
        list(lines([[name] for name in names])),
        _GAP.join(dash * space for space in widths),
        [line for row in zip(*cells, strict=True) for line in lines(row)],
        textwrap.wrap(f"({printable(footer)})", screen),
    )


def _whole(result: Result) -> Iterator[str]:
    rows, heading = result.rows, heading_of(result.rows)
    numeric = [
        kind.is_number or values.null_count == len(rows)
        for (_, kind), values in zip(rows.columns, rows.table.columns, strict=True)
    ]

    def widest(batch: Rows) -> list[int]:
        return [widths.max() for _, widths in _line_texts(batch)]

    # Two passes, so that a long result is never held as text.
    spaces = np.max([list(map(width, result.columns)), *in_batches(rows, widest)], axis=0)

    def lines(batch: Rows) -> str:
        parts = []
        for at, (texts, widths) in enumerate(_line_texts(batch, is_heading=batch is heading)):
            gaps = blanks(spaces[at] - widths)
            parts += [_GAP if at else "", *((gaps, texts) if numeric[at] else (texts, gaps))]
        return as_one_text(concatenated(pc.utf8_rtrim_whitespace(concatenated(*parts)), "\n"))

    yield lines(heading) + _GAP.join("-" * space for space in spaces) + "\n"
    yield from in_batches(rows, lines)
    yield f"({counted(len(result), 'row')})\n"


def _line_texts(batch: Rows, is_heading: bool = False) -> list[tuple[pa.Array, np.ndarray]]:
    """For each column, a printable text for each line and its width. A row has as many lines as its highest cell."""
    columns = batch.map_columns(plain_texts)
    textual = [holds_text(kind) for _, kind in batch.columns]
    if not is_heading and any("\n" in as_one_text(texts) for texts in compress(columns, textual)):
        columns = _a_line_each(columns)
    columns = [printable_texts(texts) if is_text else texts for texts, is_text in zip(columns, textual, strict=True)]
    return [(texts, widths_of(texts)) for texts in columns]


def _a_line_each(columns: Sequence[pa.Array]) -> list[pa.Array]:
    cells = [pc.split_pattern(texts, "\n") for texts in columns]
    starts = [to_numpy(lines.offsets) for lines in cells]
    heights = np.max([np.diff(own) for own in starts], axis=0)
    row = np.repeat(np.arange(len(heights)), heights)
    line = np.arange(len(row)) - (np.cumsum(heights) - heights)[row]
    return [
        plain_texts(lines.values.take(from_numpy(own[row] + line, own[row] + line < own[row + 1])), VARCHAR, null="")
        for lines, own in zip(cells, starts, strict=True)
    ]


def _write_drawing(result: Result, out: TextIO, most_lines: int | None) -> None:
    if result.drawing:
        out.writelines(printable(line) + "\n" for line in chain(result.drawing(most_lines), [""]))


def _row(cells: Sequence[Sequence[str]], widths: Sequence[int], numeric: Sequence[bool]) -> Iterator[str]:
    for texts in zip_longest(*cells, fillvalue=""):
        padded = (
            " " * (space - width(text)) + text if right else text + " " * (space - width(text))
            for text, space, right in zip(texts, widths, numeric, strict=False)
        )
        yield _GAP.join(padded).rstrip()


def _lines(text: str) -> list[str]:
    return [printable(line) for line in text.split("\n")]


def _narrowed(widths: Sequence[int], numeric: Sequence[bool], screen: int, wanted: Sequence[int]) -> list[int]:
    """Drop columns from the right until the others fit with their text wrapped, then share out the room."""
    given = [
        space if number else min(space, max(_NARROWEST, screen // 5, least), max(screen - 1, 1))
        for space, number, least in zip(widths, numeric, wanted, strict=True)
    ]
    while len(given) > 1 and sum(given) + len(_GAP) * (len(given) - 1) >= screen:
        given.pop()
    for _ in range(screen - 1 - sum(given) - len(_GAP) * (len(given) - 1)):
        if cramped := [at for at, space in enumerate(given) if space < widths[at]]:
            given[min(cramped, key=given.__getitem__)] += 1
    return given


def _wrapped(lines: Sequence[str], space: int) -> list[str]:
    wrapped = []
    for line in lines:
        if width(line) <= space:
            wrapped.append(line)
        else:
            cells_per_character = 2 if width(line) > len(line) else 1
            wrapped += textwrap.wrap(line[: space * (_MOST_LINES + 1)], max(1, space // cells_per_character))
    return wrapped if len(wrapped) <= _MOST_LINES else [*wrapped[:_MOST_LINES], "..."]


def summary(result: Result, shown: int, seconds: float | None) -> str:
    count = size_in_words(len(result), noun(result), result.steps)
    parts = [f"the first {shown:,} of {count}" if shown < len(result) else count]
    steps = [] if result.columns[:2] == ["step", "detail"] else result.steps
    inputs = [counted(step.rows, step.unit) for step in steps if step.unit and step.rows]
    if len(inputs) == 1:
        parts[0] += f" from {inputs[0]}"
    parts += dict.fromkeys(shortened(step.method, 40) for step in steps if step.method)
    return ", ".join(parts + ([] if seconds is None else [duration(seconds)]))


def duration(seconds: float) -> str:
    return f"{max(seconds * 1000, 1):.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"
