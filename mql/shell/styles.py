"""Emphasis for what is printed, where the stream is a terminal that wants it."""

import os
from typing import TextIO

BOLD, DIM, RED = 1, 2, 31


def styled(text: str, code: int, out: TextIO) -> str:
    plain = not out.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return text if plain else f"\x1b[{code}m{text}\x1b[0m"
