"""Names and values as they are written in a statement, and the parts of one as they were."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from typing import Any

from mql.data.query import literal, quoted
from mql.plan.guides.guide import Guide
from mql.statements import registry
from mql.syntax import grammar
from mql.syntax.tokens import Token, span_of
from mql.syntax.tree import Command


class Speller:
    """Quotes a name only where it must, since the statements are there to be read."""

    def __init__(self, reserved: Collection[str]) -> None:
        self.reserved = reserved
        self._claimed = {*reserved, *(word for words in grammar.spellings().values() for word in words.split())}

    def name(self, name: str) -> str:
        is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name.upper() not in self._claimed
        return name if is_plain else quoted(name)

    def path(self, parts: Iterable[str]) -> str:
        return ".".join(map(self.name, parts))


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


def written_options(command: Command, guide: Guide) -> dict[str, Sequence[Token]]:
    """The tokens of each option in WITH, its name first."""
    names, clause = {option.name for option in registry.options(guide)}, command.part("with")
    options: dict[str, list[Token]] = {}
    current: list[Token] = []
    for token in clause.tokens if clause else ():
        if token.key in names:
            current = options.setdefault(token.key, [])
        if token.key not in (",", "AND", "="):
            current.append(token)
    return dict(options)


def with_clause(options: Iterable[Sequence[Token] | str]) -> list[str]:
    """Its line, if there are any options."""
    texts = [option if isinstance(option, str) else span_of(option).text for option in options]
    return [f"WITH {' '.join(texts)}"] if texts else []
