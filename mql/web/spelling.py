"""Names and values as they are written in a statement, and the parts of one as they were."""

import re
from collections.abc import Collection, Iterable, Sequence

from mql.binder.spec import StatementSpec
from mql.data.query import quoted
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


def written_options(command: Command, spec: StatementSpec) -> dict[str, Sequence[Token]]:
    """The tokens of each option in WITH, its name first."""
    names, clause = {option.name for option in spec.options}, command.part("with")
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
