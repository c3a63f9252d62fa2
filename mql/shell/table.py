"""A result as aligned text. On a terminal it is made to fit, and says what that left out."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from numbers import Number
from typing import Any, TextIO

from mql.result import Result
from mql.shell.readable import readable
from mql.shell.styles import BOLD, DIM, styled
from mql.shell.summary import summary
from mql.wording import cell_text, counted, listing, printable, width

TERMINAL_ROWS = 40
_GAP = "  "
_NARROWEST = 18
_MOST_LINES = 60


def write_table(result: Result, out: TextIO) -> None:
    _write_drawing(result, out, None)
    out.writelines(line + "\n" for line in table_lines(result, None, None))


def write_for_reading(result: Result, out: TextIO, most_rows: int | None, seconds: float | None) -> None:
    """For a terminal."""
    _write_drawing(result, out, most_rows)
    screen, is_unicode = shutil.get_terminal_size().columns, out.encoding.lower().startswith("utf")
    columns = readable(result, most_rows, screen, is_unicode)
    names, numeric = [printable(column.name) for column in columns], [column.is_number for column in columns]
    cells = [[_lines(text, None) for text in column.texts] for column in columns]
    widths = [max(map(width, chain([name], *texts))) for name, texts in zip(names, cells, strict=True)]
    widths = _fitted(widths, numeric, screen, [column.room for column in columns])

    lines = [styled(line, BOLD, out) for line in _row([[name] for name in names], widths, numeric, screen)]
    lines.append(styled(_GAP.join(("─" if is_unicode else "-") * room for room in widths), DIM, out))
    lines += (line for row in zip(*cells, strict=True) for line in _row(row, widths, numeric, screen))
    last = _last_lines(printable(summary(result, len(cells[0]), seconds)), names[len(widths) :], screen)
    out.writelines(line + "\n" for line in chain(lines, (styled(line, DIM, out) for line in last)))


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

    yield from _row([[name] for name in names], widths, numeric, screen)
    yield _GAP.join("-" * room for room in widths)
    for row in result.for_display(most_rows):
        yield from _row([_lines(value, screen) for value in row], widths, numeric, screen)

    count = counted(len(result), "row")
    if most_rows is not None and len(result) > most_rows:
        count = f"the first {most_rows} of {count}"
    yield from _last_lines(count, names[len(widths) :], screen)


def _write_drawing(result: Result, out: TextIO, most_lines: int | None) -> None:
    if result.drawing:
        out.writelines(printable(line) + "\n" for line in chain(result.drawing(most_lines), [""]))


def _row(
    cells: Sequence[Sequence[str]], widths: Sequence[int], numeric: Sequence[bool], screen: int | None
) -> Iterator[str]:
    wrapped = [_wrapped(cell, room) if screen else cell for cell, room in zip(cells, widths, strict=False)]
    for texts in zip_longest(*wrapped, fillvalue=""):
        padded = (
            " " * (room - width(text)) + text if right else text + " " * (room - width(text))
            for text, room, right in zip(texts, widths, numeric, strict=False)
        )
        yield _GAP.join(padded).rstrip()


def _last_lines(count: str, left_out: Sequence[str], screen: int | None) -> list[str]:
    return textwrap.wrap(f"({count}; no room for {listing(left_out)})" if left_out else f"({count})", screen or 1000)


def _lines(value: Any, screen: int | None) -> list[str]:
    text = cell_text(value, rounded=screen is not None)
    return [printable(line) for line in text.split("\n")]


def _fitted(widths: Sequence[int], numeric: Sequence[bool], screen: int, wanted: Sequence[int] = ()) -> list[int]:
    """Drop columns from the right until the others fit with their text wrapped, then share out the room."""
    fitted = [
        room if number else min(room, max(_NARROWEST, screen // 5, least), max(screen - 1, 1))
        for room, number, least in zip_longest(widths, numeric, wanted, fillvalue=0)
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
