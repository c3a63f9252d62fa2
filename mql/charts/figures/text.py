"""Users' text, made safe and made to fit."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from mql.wording import printable, width

_NOT_XML = re.compile("[\ufffe\uffff]")
# Arial's widths in hundredths of an em, for the characters that are far from the usual.
_WIDTHS = {**dict.fromkeys("ijl'|", 23), **dict.fromkeys(" ,.:;!ftI/[]", 28), **dict.fromkeys('r(){}-"', 34)}
_WIDTHS |= dict.fromkeys("mwMW%@", 88)


def cut(text: str, cells: int) -> str:
    """Printable, and no wider than so many cells of a terminal."""
    text = _NOT_XML.sub("\ufffd", printable(text[: 4 * cells + 4]))
    return text if width(text) <= cells else _start(text, cells - 1).rstrip() + "…"


def wrapped(text: str, cells: int, most_lines: int) -> list[str]:
    lines: list[str] = []
    rest = cut(text, cells * most_lines)
    while width(rest) > cells and len(lines) < most_lines - 1:
        line = _start(rest, cells + 1)
        # After a comma is best, since that keeps an item whole.
        ends = [end for end in (line.rfind(", ") + 1, line.rfind(" ")) if end > len(line) / 3]
        lines.append(line[: ends[0]] if ends else _start(rest, cells))
        rest = rest[len(lines[-1]) :].lstrip()
    return [*lines, cut(rest, cells)]


def padded(text: str, cells: int, right: bool = False) -> str:
    text = cut(text, cells)
    gap = " " * (cells - width(text))
    return gap + text if right else text + gap


def distinct(names: Iterable[str], cells: int = 32) -> list[str]:
    """Names for a legend, which would merge those that look alike once they are cut."""
    seen: Counter[str] = Counter()
    shown = []
    for name in names:
        name = cut(name, cells) or "''"
        seen[name] += 1
        shown.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return shown


def pixels(text: str, size: int = 12) -> float:
    """About how wide printable text is drawn. It errs on the wide side."""
    usual = (100 if width(char) > 1 else 70 if char.isupper() else 57 for char in text)
    return sum(_WIDTHS.get(char, wide) for char, wide in zip(text, usual, strict=True)) * size / 96


def number(value: float) -> str:
    """About three digits, or all of those before the point."""
    if not math.isfinite(value):
        return "NULL" if math.isnan(value) else str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.{4 if abs(value) >= 100 else 3}g}"


def percent(share: float) -> str:
    if not 0 <= share < 10:
        return number(share)
    return f"{100 * share:.{3 if share >= 0.1 else 2}g}%"


def _start(text: str, cells: int) -> str:
    used = 0
    for at, char in enumerate(text):
        used += width(char)
        if used > cells:
            return text[:at]
    return text
