"""A result as aligned text. On a terminal it is made to fit, and says what that left out."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from numbers import Number
from typing import NamedTuple, TextIO

from mql.result import Result
from mql.shell.readable import Shown, readable
from mql.shell.styles import BOLD, DIM, styled
from mql.shell.summary import summary
from mql.wording import cell_text, counted, listing, printable, width

TERMINAL_ROWS = 40
_GAP = "  "
_NARROWEST = 18
_MOST_LINES = 60


class Fitted(NamedTuple):
    heading: list[str]
    rule: str
    rows: list[str]
    footer: list[str]


def write_table(result: Result, out: TextIO) -> None:
    """Every value in full, for a pipe or a file."""
    _write_drawing(result, out, None)
    out.writelines(line + "\n" for line in _whole(result))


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


def fitted(columns: Sequence[Shown], footer: str, screen: int, dash: str) -> Fitted:
    names, numeric = [printable(column.name) for column in columns], [column.is_number for column in columns]
    cells = [list(map(_lines, column.texts)) for column in columns]
    widths = [max(map(width, chain([name], *texts))) for name, texts in zip(names, cells, strict=True)]
    widths = _narrowed(widths, numeric, screen, [column.room for column in columns])
    if left_out := names[len(widths) :]:
        footer += f"; no room for {listing(left_out)}"

    def lines(row: Sequence[Sequence[str]]) -> Iterator[str]:
        return _row([_wrapped(cell, room) for cell, room in zip(row, widths, strict=False)], widths, numeric)

    return Fitted(
        list(lines([[name] for name in names])),
        _GAP.join(dash * room for room in widths),
        [line for row in zip(*cells, strict=True) for line in lines(row)],
        textwrap.wrap(f"({printable(footer)})", screen),
    )


def aligns_right(value: object) -> bool:
    return value is None or (isinstance(value, Number) and not isinstance(value, bool))


def _whole(result: Result) -> Iterator[str]:
    names = [printable(name) for name in result.columns]
    widths, numeric = [width(name) for name in names], [True] * len(names)
    # Two passes, so that a long result is never held as text.
    for row in result.for_display():
        for at, value in enumerate(row):
            numeric[at] &= aligns_right(value)
            widths[at] = max(widths[at], *map(width, _lines(cell_text(value))))

    yield from _row([[name] for name in names], widths, numeric)
    yield _GAP.join("-" * room for room in widths)
    for row in result.for_display():
        yield from _row([_lines(cell_text(value)) for value in row], widths, numeric)
    yield f"({counted(len(result), 'row')})"


def _write_drawing(result: Result, out: TextIO, most_lines: int | None) -> None:
    if result.drawing:
        out.writelines(printable(line) + "\n" for line in chain(result.drawing(most_lines), [""]))


def _row(cells: Sequence[Sequence[str]], widths: Sequence[int], numeric: Sequence[bool]) -> Iterator[str]:
    for texts in zip_longest(*cells, fillvalue=""):
        padded = (
            " " * (room - width(text)) + text if right else text + " " * (room - width(text))
            for text, room, right in zip(texts, widths, numeric, strict=False)
        )
        yield _GAP.join(padded).rstrip()


def _lines(text: str) -> list[str]:
    return [printable(line) for line in text.split("\n")]


def _narrowed(widths: Sequence[int], numeric: Sequence[bool], screen: int, wanted: Sequence[int]) -> list[int]:
    """Drop columns from the right until the others fit with their text wrapped, then share out the room."""
    given = [
        room if number else min(room, max(_NARROWEST, screen // 5, least), max(screen - 1, 1))
        for room, number, least in zip(widths, numeric, wanted, strict=True)
    ]
    while len(given) > 1 and sum(given) + len(_GAP) * (len(given) - 1) >= screen:
        given.pop()
    for _ in range(screen - 1 - sum(given) - len(_GAP) * (len(given) - 1)):
        if cramped := [at for at, room in enumerate(given) if room < widths[at]]:
            given[min(cramped, key=given.__getitem__)] += 1
    return given


def _wrapped(lines: Sequence[str], room: int) -> list[str]:
    wrapped = []
    for line in lines:
        if width(line) <= room:
            wrapped.append(line)
        else:
            cells_per_character = 2 if width(line) > len(line) else 1
            wrapped += textwrap.wrap(line[: room * (_MOST_LINES + 1)], max(1, room // cells_per_character))
    return wrapped if len(wrapped) <= _MOST_LINES else [*wrapped[:_MOST_LINES], "..."]
