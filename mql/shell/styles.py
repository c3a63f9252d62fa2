"""Emphasis for what is printed, where the stream is a terminal that wants it."""

import os
from typing import TextIO

BOLD, DIM, RED = 1, 2, 31


def takes_colour(out: TextIO) -> bool:
    return out.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def styled(text: str, code: int, out: TextIO) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if takes_colour(out) else text
