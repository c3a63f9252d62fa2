"""The words and names that fit a place in a statement, the likeliest first."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from mql.data.query import quoted
from mql.data.schema import Vocabulary
from mql.shell.cursor import Cursor, specs_for
from mql.shell.names import Names, aliases, ctes
from mql.statements import registry
from mql.syntax import grammar, unfinished
from mql.syntax.parser import QUERY_HOSTS, SQL_QUERIES
from mql.syntax.paths import PathFinder
from mql.syntax.tokens import SYMBOL

_BEFORE_A_TABLE = {"INTO", "UPDATE", "TABLE", "VIEW", "COPY", "TRUNCATE", "EXISTS", "HIERARCHY"}
_STORED = {"MODEL", "SERIES", "CALENDAR"}


class Candidate(NamedTuple):
    text: str
    about: str = ""
    # How many characters before the cursor it takes the place of.
    replaces: int = 0
    # Whether it is offered only if nothing likelier fits.
    is_spare: bool = False


class Offer:
    def __init__(self, cursor: Cursor, names: Names, vocabulary: Vocabulary) -> None:
        self._cursor, self._names, self._vocabulary = cursor, names, vocabulary

    def candidates(self) -> Iterator[Candidate]:
        cursor = self._cursor
        if second_words := self._second_words():
            yield from self._keywords(second_words)
        elif cursor.key() == "." and len(cursor.before) > 1:
            yield from self._members(cursor.before[-2].value)
        elif cursor.is_among_clauses and not (cursor.clause[1] == "STATEMENT" and self._is_in_sql):
            yield from self._in_mql()
        else:
            yield from self._in_sql()

    def _second_words(self) -> list[str]:
        """Those that would end a keyword of two words. SQL has the ones with BY too."""
        cursor = self._cursor
        begun = [keyword for keyword in grammar.spellings().values() if keyword.startswith(f"{cursor.key()} ")]
        possible = unfinished.read(cursor.before[:-1]).following() if begun else set()
        return [keyword.split()[1] for keyword in begun if keyword in possible or keyword.endswith(" BY")]

    @property
    def _is_in_sql(self) -> bool:
        return self._cursor.so_far.tagged[-1].terminal == "STATEMENT"

    def _in_mql(self) -> Iterator[Candidate]:
        cursor, takes = self._cursor, self._cursor.takes
        last = cursor.so_far.tagged[-1]
        # Whether what the clause takes is still wanted, so that no other clause can begin.
        is_open = last.terminal in grammar.spellings() or (
            cursor.before[-1].kind == SYMBOL and cursor.key() not in "%*"
        )
        if cursor.clause[1] == "STATEMENT":
            yield from self._keywords(sorted(cursor.so_far.following() | _openers("query")))
            yield from self._stored("model") if "model" in takes else self._spare_words()
        elif takes == "options":
            if (option := cursor.options.get(cursor.key(1 + (cursor.key() == "=")))) and option.form.kind != "flag":
                yield from self._keywords(option.form.choices or ["COUNT"] * (option.form.kind == "amount"))
                return
            given = {token.key for keyword, run in cursor.reading.runs() if keyword == "WITH" for token in run.tokens}
            for option in cursor.options.values():
                yield from self._keywords([option.name] * (option.name not in given), option.help)
        elif takes == "method" and cursor.key() != "HIERARCHY":
            begun = "" if is_open else f"{cursor.key()} "
            rests = [method.removeprefix(begun) for method in cursor.specs[0].methods if method.startswith(begun)]
            yield from self._keywords(rests, "method")
            is_open |= bool(rests)
        elif takes in ("model", "calendar") and is_open and cursor.key() != "ON":
            yield from self._stored(takes)
        elif cursor.clause[1] == "NAME" and cursor.reading.words[0] == "DROP":
            yield from self._stored(next(word for word in cursor.reading.words if word in _STORED).lower())
        elif self._is_table_place:
            is_open = True
            yield from self._tables()
        elif cursor.clause[1] in ("SQL", "SOURCE") and is_open and takes != "number":
            yield from self._columns()
            yield from self._functions()
        if not is_open and cursor.key() in self._vocabulary.reserved and last.terminal in ("SQL", "SOURCE"):
            yield from (*self._columns(), *self._functions())  # As after AND.
        if not is_open or last.terminal in grammar.spellings():
            yield from self._clauses()
        if cursor.clause[1] in ("SQL", "SOURCE") and takes not in ("options", "method", "model"):
            yield from self._spare_words()

    def _in_sql(self) -> Iterator[Candidate]:
        cursor = self._cursor
        if self._is_table_place:
            yield from self._tables()
            return
        if len(cursor.levels) == 1 and all(token.key.isalpha() for token in cursor.before):
            if len((reading := unfinished.read(cursor.before)).tagged) == len(cursor.before):
                yield from self._keywords(
                    sorted(reading.following() | (set() if cursor.before else SQL_QUERIES | QUERY_HOSTS))
                )
            if len(cursor.before) == 1 and cursor.key() in ("SET", "RESET"):
                yield from (Candidate(name, "setting") for name in sorted(self._vocabulary.settings))
        if cursor.before or len(cursor.levels) > 1:
            yield from self._columns()
            if not cursor.before or (cursor.before[0].key == "CREATE" and cursor.key() == "AS"):
                yield from self._keywords(sorted(_openers("query")))
            yield from self._keywords(sorted(self._vocabulary.reserved) if cursor.typed else [])
            yield from self._functions()
        yield from self._spare_words()

    def _clauses(self) -> Iterator[Candidate]:
        cursor = self._cursor
        following = cursor.so_far.following()
        if not cursor.specs or not specs_for(cursor.so_far.words):
            for word in sorted(following):
                specs = specs_for([*cursor.so_far.words, word])
                yield from self._keywords([word], specs[0].summary if specs else "")
            return
        # The grammar also takes clauses that a statement has no use for.
        slots = {slot.words: slot for spec in reversed(cursor.specs) for slot in spec.clauses}
        others = {slot.words for spec in registry.specs() for slot in spec.clauses} - slots.keys()
        for word in sorted(following - others - set(cursor.reading.words)):
            yield from self._keywords([word], slots[word].takes if word in slots else "")

    @cached_property
    def _is_table_place(self) -> bool:
        return self._cursor.key() in _BEFORE_A_TABLE or _finder(self._cursor).is_table_place(len(self._cursor.before))

    def _tables(self) -> Iterator[Candidate]:
        for table in self._names.tables:
            yield Candidate(".".join(map(self._name, table.path)), table.kind)
        yield from (Candidate(self._name(name), "CTE") for tokens in self._cursor.levels for name in ctes(tokens))
        yield from self._functions("read_")

    def _stored(self, kind: str) -> Iterator[Candidate]:
        return (Candidate(self._name(table.name), kind) for table in self._names.tables if table.kind == kind)

    def _members(self, owner: str) -> Iterator[Candidate]:
        for tokens in reversed(self._cursor.levels):
            yield from (Candidate(self._name(name), kind) for name, kind in self._names.columns(tokens, owner))
        for table in self._names.tables:
            if owner.lower() in map(str.lower, table.path[:-1]):
                yield Candidate(self._name(table.path[-1]), table.kind)

    def _columns(self) -> list[Candidate]:
        cursor = self._cursor
        found: list[tuple[str, str]] = []
        if cursor.clause[0] in ("HAVING", "ORDER BY") and cursor.specs:
            found = [(name, "result") for name, _ in cursor.specs[0].columns] + list(aliases(cursor.command))
        if ("support", "result") not in found:
            scopes = (list(self._names.columns(tokens)) for tokens in (cursor.command, *reversed(cursor.levels)))
            # Before FROM is typed, any table may be meant.
            anywhere = [(name, table.name) for table in self._names.tables for name, _ in table.columns]
            found += next(filter(None, scopes), anywhere if cursor.typed or cursor.command else [])
        if not cursor.command:
            found += aliases(cursor.levels[-1])
        return [Candidate(self._name(name), about) for name, about in found]

    def _functions(self, start: str = "") -> Iterator[Candidate]:
        names = sorted(self._vocabulary.functions) if self._cursor.typed else []
        return (Candidate(f"{name}(", "function") for name in names if name.startswith(start))

    def _spare_words(self) -> Iterator[Candidate]:
        """SQL has hundreds, so they wait for a first letter."""
        words = [*sorted(self._vocabulary.reserved), *sorted(self._vocabulary.keywords)] if self._cursor.typed else []
        return (word._replace(is_spare=True) for word in self._keywords(words))

    def _keywords(self, words: Iterable[str], about: str = "") -> Iterator[Candidate]:
        return (Candidate(word.lower() if self._cursor.typed.islower() else word, about) for word in words)

    def _name(self, name: str) -> str:
        is_clause = name.upper() in self._cursor.so_far.following() and self._cursor.is_among_clauses
        plain = re.fullmatch(r"[^\W\d]\w*", name) and name.upper() not in self._vocabulary.reserved and not is_clause
        return name if plain and not self._cursor.typed.startswith('"') else quoted(name)


def _openers(start: str) -> set[str]:
    return {grammar.spellings()[terminal] for terminal in grammar.expected(start, ())}


def _finder(cursor: Cursor) -> PathFinder:
    """One that has read up to the cursor. MQL's own clauses end a from-clause too."""
    tokens = cursor.levels[-1]
    finder = PathFinder(tokens)
    if not cursor.is_among_clauses or cursor.clause[1] in ("SOURCE", "STATEMENT"):
        for at in range(len(cursor.before)):
            finder.visit(at)
    return finder
