"""SQL put together from generated text and stretches of the user's, which remembers where those came from."""

import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, Union

from mql.errors import Span

Piece = Union[str, Span, "Query"]

# Names of the tables and columns that MQL makes for itself begin with this.
PRIVATE = "__mql_"


class Query:
    """Plain strings are trusted SQL. Anything from a user or a file must be `quoted` or a `literal`."""

    def __init__(self, *pieces: Piece, parameters: Mapping[str, Any] | None = None) -> None:
        self.pieces: list[str | Span] = []
        self.parameters = dict(parameters or {})
        for piece in pieces:
            if isinstance(piece, Query):
                self.pieces += piece.pieces
                self.parameters |= piece.parameters
            else:
                self.pieces.append(piece)

    @property
    def text(self) -> str:
        return "".join(piece if isinstance(piece, str) else piece.text for piece in self.pieces)

    def locate(self, start: int, end: int) -> Span | None:
        """Where the user wrote this part of the text. For a generated part, the end of what they wrote before."""
        offset, nearest = 0, None
        for piece in self.pieces:
            if isinstance(piece, str):
                offset += len(piece)
                continue
            if start < offset:
                break
            shift = piece.start - offset
            if start + shift < piece.end:
                return Span(piece.source, start + shift, min(end + shift, piece.end))
            offset += piece.end - piece.start
            nearest = Span(piece.source, piece.end, piece.end)
        return nearest


def joined(pieces: Iterable[Piece], separator: str = ", ") -> Query:
    return Query(*[part for piece in pieces for part in (separator, piece)][1:])


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def constant(value: Any) -> str:
    """Of a value as it is given for display. Where it is text, the other side of a comparison gives it its type."""
    match value:
        case None:
            return "NULL"
        case list() | tuple():
            return f"[{', '.join(map(constant, value))}]"
        case dict():
            return f"{{{', '.join(f'{constant(key)}: {constant(item)}' for key, item in value.items())}}}"
        case float() if not math.isfinite(value):
            return f"'{value}'::DOUBLE"
        case int() | float() | Decimal():
            return str(value).lower()
    # A statement cannot hold a NUL, and a browser's editor turns a carriage return into a line feed.
    parts = re.split(r"([\0\r])", str(value))
    return " || ".join(f"chr({ord(part)})" if at % 2 else literal(part) for at, part in enumerate(parts))


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"
