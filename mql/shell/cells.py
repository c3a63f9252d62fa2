"""A value as text."""

import re
from typing import Any

_NEEDS_QUOTES = re.compile(r"""[,\[\]{}]|^[\s']|\s$|^$|^NULL$""")
_MOST_ELEMENTS = 30


def cell_text(value: Any, rounded: bool = False) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case float() if rounded and value != round(value, 4):
            return f"{value:.4g}" if abs(value) < 0.1 else str(round(value, 4))
        case list() if rounded and len(value) > _MOST_ELEMENTS:
            return f"{cell_text(value[:_MOST_ELEMENTS], rounded)[:-1]}, ... {len(value):,} in all]"
        case list() | tuple():
            return "[" + ", ".join(_element(item, rounded) for item in value) + "]"
        case dict():
            return (
                "{"
                + ", ".join(f"{_element(key, rounded)}: {_element(item, rounded)}" for key, item in value.items())
                + "}"
            )
    return str(value)


def _element(value: Any, rounded: bool) -> str:
    if isinstance(value, str) and _NEEDS_QUOTES.search(value):
        return "'" + value.replace("'", "''") + "'"
    return cell_text(value, rounded)
