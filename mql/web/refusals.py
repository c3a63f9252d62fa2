"""Failures as the API tells them."""

from collections.abc import Sequence
from typing import Any

from mql.errors import Error, Span

Json = dict[str, Any]


class RequestError(Error):
    """The request is at fault, and no statement."""

    def __init__(self, status: int, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.status = status


class ReadingError(Error):
    """A file could not be read, but one of the offered statements may succeed."""

    def __init__(self, message: str, hint: str, span: Span, offers: Sequence[Json]) -> None:
        super().__init__(message, hint, span)
        self.offers = offers


def told(error: Error) -> Json:
    hint = error.hint
    if error.message.startswith("the sandbox does not allow"):  # Its own hint is for a Python program.
        hint = "upload a file and LOAD it by its name, or download a result; the mql command has no sandbox"
    span = error.span
    return {
        "message": error.message,
        "hint": hint,
        "notes": error.notes,
        "line": error.line,
        "column": error.column,
        "start": span and span.start,
        "end": span and span.end,
        "offers": error.offers if isinstance(error, ReadingError) else [],
    }
