"""The names that a statement can use, looked up without running any part of it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from mql.data.schema import Table
from mql.errors import Error
from mql.interpreter import Interpreter
from mql.shell.cursor import specs_for
from mql.syntax import unfinished
from mql.syntax.paths import PathFinder
from mql.syntax.tokens import GROUP, QUOTED, STRING, WORD, Token, key_at

_MOST_FILES = 2000


class Names:
    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        self.tables: list[Table] = []
        with suppress(Error):  # A failed transaction answers nothing.
            self.tables = interpreter.tables()

    def columns(self, tokens: Sequence[Token], owner: str = "") -> Iterator[tuple[str, str]]:
        """The names and types in what the tokens read; with an owner, in the source of that name or alias."""
        finder = PathFinder(tokens)
        for at, token in enumerate(tokens):
            finder.visit(at)
            if token.kind == GROUP and key_at(tokens, at - 1) == "AS" and not owner:  # A CTE.
                yield from self._given_by(token.children)
            elif finder.is_table_place(at) or (at and tokens[at - 1].key in ("UPDATE", "INTO")):
                end = at + 1
                while key_at(tokens, end) == "." and end + 1 < len(tokens):
                    end += 2
                known_as = [tokens[end - 1], *tokens[end + (key_at(tokens, end) == "AS") :][:1]]
                if owner and owner.lower() not in (name.value.lower() for name in known_as):
                    continue
                if token.kind == GROUP:
                    yield from self._given_by(token.children)
                elif token.kind in (WORD, QUOTED, STRING):
                    yield from self._interpreter.columns(".".join(part.value for part in tokens[at:end:2]))

    def _given_by(self, query: Sequence[Token]) -> Iterator[tuple[str, str]]:
        yield from aliases(query)
        specs = specs_for(unfinished.read(query[unfinished.command_start(query) :]).words)
        gives = [name for name, _ in specs[0].columns] if specs else []
        yield from ((name, "result") for name in gives)
        if "support" not in gives:  # Patterns carry none of their source's columns.
            yield from self.columns(query)


def aliases(tokens: Sequence[Token]) -> Iterator[tuple[str, str]]:
    for at, token in enumerate(tokens):
        if key_at(tokens, at - 1) == "AS" and token.kind in (WORD, QUOTED) and token.value:
            yield token.value, "alias"


def ctes(tokens: Sequence[Token]) -> Iterator[str]:
    return (
        token.value
        for at, token in enumerate(tokens)
        if (key_at(tokens, at + 1), key_at(tokens, at + 2)) == ("AS", "(")
    )


def paths(typed: str) -> list[str]:
    """The files and folders that begin so. A folder ends in a slash."""
    start = typed.rpartition("/")[2]
    folder = typed.removesuffix(start)
    with suppress(OSError, ValueError), os.scandir(os.path.expanduser(folder) or ".") as entries:
        fitting = (e for e in entries if e.name.startswith(start) and (start or not e.name.startswith(".")))
        return sorted(folder + entry.name + "/" * entry.is_dir() for entry in islice(fitting, _MOST_FILES))
    return []
