"""A spec's examples, taken apart into their clauses, so that a test can vary one and keep the rest."""

import re
from dataclasses import dataclass, replace

from mql import demo
from mql.binder.spec import HIERARCHY, StatementSpec
from mql.errors import SourceText
from mql.statements import registry
from mql.syntax.parser import parse
from mql.syntax.tree import Command


@dataclass(frozen=True)
class Example:
    spec: StatementSpec
    # The statements that must run first, such as the one that makes a model.
    setup: str
    # All that stands before the first clause.
    opening: str
    # What follows each clause's keywords.
    clauses: dict[str, str]
    # The keywords that the grammar allows after it.
    following: frozenset[str]
    # The name of what it stores, if anything.
    name: str | None

    def __str__(self):
        listed = [slot.words for slot in self.spec.clauses]
        order = sorted(self.clauses, key=lambda words: listed.index(words) if words in listed else len(listed))
        return " ".join([self.opening, *(f"{words} {self.clauses[words]}" for words in order)])

    def changed(self, clauses=(), **more):
        """With other clauses. None removes one, and `ORDER_BY` stands for ORDER BY."""
        clauses = self.clauses | dict(clauses) | {words.replace("_", " "): text for words, text in more.items()}
        return replace(self, clauses={words: text for words, text in clauses.items() if text is not None})

    def run(self, db):
        """Its result, or the rows that it stores."""
        return db.execute(f"{self}; FROM {self.name}" if self.name else str(self))


def takes(spec, words):
    """What follows these keywords in the spec's syntax, or None if it has no such clause."""
    return next((slot.takes for slot in spec.clauses if slot.words == words), None)


def label(spec):
    return spec.title.lower().replace(" ", "_")


def examples_of(spec):
    """Those that it declares, and the first again for each method that none of them names."""
    declared = [read_example(spec, text) for text in (demo.example(spec), *spec.more_examples)]
    named = {example.clauses.get("USING") for example in declared}
    missing = [method for method in spec.methods if method not in (*named, HIERARCHY)]
    return [*declared, *(declared[0].changed(USING=method) for method in missing)]


def read_example(spec, text):
    command, statement = next(
        (command, statement)
        for statement in parse(SourceText(text))
        for command in _commands(statement)
        if registry.spec_of(command.name, command.clauses) is spec
    )
    clauses, end = {}, command.span.end
    for clause in command.clauses.values():
        for slot in spec.clauses:
            if found := re.fullmatch(rf"{slot.words}\s+(.*)", clause.span.text, re.S):
                clauses[slot.words], end = found[1], min(end, clause.span.start)
    name = command.part("name") if "[OR REPLACE]" in spec.syntax[0] else None
    setup, opening = (_repeatable(part) for part in (text[: statement.span.start], text[command.span.start : end]))
    if takes(spec, "AS"):  # The grammar counts this word to the opening.
        opening, clauses["AS"] = re.split(r"\s+AS\s+", opening, maxsplit=1)
    return Example(spec, setup, opening, clauses, command.keywords, name and name.span.text)


def _commands(statement):
    if isinstance(statement, Command):
        yield statement
        inner = [part for clause in statement.clauses.values() for part in clause.parts]
    else:
        inner = [hole for hole in statement.walk() if isinstance(hole, Command)]
    for part in inner:
        yield from _commands(part)


def _repeatable(text):
    return re.sub(r"(?m)^(CREATE|LOAD) (?!OR REPLACE)", r"\1 OR REPLACE ", text).strip()
