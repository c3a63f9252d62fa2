"""Pictures on a terminal, or down a pipe."""

import shutil
from typing import TYPE_CHECKING, TextIO

from mql.shell.styles import takes_colour

if TYPE_CHECKING:
    from mql.charts.picture import Picture

_PIPE_WIDTH = 100
_DRAWN, _PLAIN = "█▉▊▋▌▍▎▏─╌│┌┐└┘├┤┬┴┼▶→…·•●±", "#####|||--|+++++++++>>~.*@~"
# For a terminal whose encoding has no blocks, lines or braille.
_ASCII = str.maketrans(_DRAWN, _PLAIN) | dict.fromkeys(range(0x2800, 0x2900), ord("."))


def write_picture(picture: "Picture", out: TextIO) -> None:
    text = picture.text(shutil.get_terminal_size().columns - 1 if out.isatty() else _PIPE_WIDTH, takes_colour(out))
    out.write((text if (out.encoding or "utf").lower().startswith("utf") else text.translate(_ASCII)) + "\n")
