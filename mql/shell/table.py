"""A result as aligned text. On a terminal it is made to fit, and says what that left out."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from numbers import Number
from typing import Any, TextIO

from mql.result import Result
from mql.wording import cell_text, counted, listing, printable, width

TERMINAL_ROWS = 40
_GAP = "  "
_NARROWEST = 18
_MOST_LINES = 60


def write_table(result: Result, out: TextIO) -> None:
    if out.isatty():
        lines = table_lines(result, TERMINAL_ROWS, shutil.get_terminal_size().columns)
    else:
        lines = table_lines(result, None, None)
    if result.drawing:
        drawn = result.drawing(TERMINAL_ROWS if out.isatty() else None)
        out.writelines(printable(line) + "\n" for line in chain(drawn, [""]))
    out.writelines(line + "\n" for line in lines)


def table_lines(result: Result, most_rows: int | None, screen: int | None) -> Iterator[str]:
    names = [printable(name) for name in result.columns]
    widths, numeric = [width(name) for name in names], [True] * len(names)
    # Two passes, so that a long result is never held as text.
    for row in result.for_display(most_rows):
        for at, value in enumerate(row):
            numeric[at] &= value is None or (isinstance(value, Number) and not isinstance(value, bool))
            widths[at] = max(widths[at], *map(width, _lines(value, screen)))
    if screen:
        widths = _fitted(widths, numeric, screen)

    def draw(cells: Sequence[Sequence[str]]) -> Iterator[str]:
        wrapped = [_wrapped(cell, room) if screen else cell for cell, room in zip(cells, widths, strict=False)]
        for texts in zip_longest(*wrapped, fillvalue=""):
            padded = (
                " " * (room - width(text)) + text if right else text + " " * (room - width(text))
                for text, room, right in zip(texts, widths, numeric, strict=False)
            )
            yield _GAP.join(padded).rstrip()

    yield from draw([[name] for name in names])
    yield _GAP.join("-" * room for room in widths)
    for row in result.for_display(most_rows):
        yield from draw([_lines(value, screen) for value in row])

    summary = counted(len(result), "row")
    if most_rows is not None and len(result) > most_rows:
        summary = f"the first {most_rows} of {summary}"
    if len(widths) < len(names):
        summary += f"; no room for {listing(names[len(widths) :])}"
    yield from textwrap.wrap(f"({summary})", screen or 1000)


def _lines(value: Any, screen: int | None) -> list[str]:
    text = cell_text(value, rounded=screen is not None)
    return [printable(line) for line in text.split("\n")]


def _fitted(widths: Sequence[int], numeric: Sequence[bool], screen: int) -> list[int]:
    """Drop columns from the right until the others fit with their text wrapped, then share out the room."""
    fitted = [
        room if number else min(room, max(_NARROWEST, screen // 5))
        for room, number in zip(widths, numeric, strict=True)
    ]
    while len(fitted) > 1 and sum(fitted) + len(_GAP) * (len(fitted) - 1) >= screen:
        fitted.pop()
    for _ in range(screen - 1 - sum(fitted) - len(_GAP) * (len(fitted) - 1)):
        if cramped := [at for at, room in enumerate(fitted) if room < widths[at]]:
            fitted[min(cramped, key=fitted.__getitem__)] += 1
    return fitted


def _wrapped(lines: Sequence[str], room: int) -> list[str]:
    wrapped = []
    for line in lines:
        if width(line) <= room:
            wrapped.append(line)
        else:
            cells_per_character = 2 if width(line) > len(line) else 1
            wrapped += textwrap.wrap(line[: room * (_MOST_LINES + 1)], max(1, room // cells_per_character))
    return wrapped if len(wrapped) <= _MOST_LINES else [*wrapped[:_MOST_LINES], "..."]
