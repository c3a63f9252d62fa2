"""Reading text that is still being typed, where nothing is an error yet."""

import re
from collections.abc import Iterator

from mql.errors import Source
from mql.syntax.tokens import COMMENT, scan

_COMMAND = re.compile(r"(?m)^[ \t]*((?:\.(?![0-9])|\\).*)")


def command_lines(text: str) -> Iterator[tuple[int, int]]:
    """Where the shell's commands lie: lines between statements that begin with a dot or a backslash."""
    source, at = Source(text), 0
    while _COMMAND.search(text, at):
        between = True
        for token in scan(source, at):
            if between and token.key in (".", "\\"):
                line = _COMMAND.match(text, text.rfind("\n", 0, token.start) + 1)
                if line and line.start(1) == token.start:
                    yield line.span(1)
                    at = line.end()
                    break
            between = token.key == ";" or (between and token.kind == COMMENT)
        else:
            return
