"""All that is declared of a statement, once. Checking, help, completion and the workbench's forms are derived from it.

A spec names its operator and its models by their import paths, so that help need not load numba or scikit-learn.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pkgutil import resolve_name
from typing import NamedTuple

from mql.binder.advice import advice
from mql.binder.context import Context
from mql.binder.follow_ups import FollowUp
from mql.binder.forms import FormDefaults
from mql.binder.operator import Operator
from mql.binder.options import Option, read_options
from mql.data.types import Column, SqlType
from mql.errors import Error
from mql.syntax import grammar
from mql.syntax.tree import Command
from mql.wording import did_you_mean, listing

# Lines of syntax that many statements have.
SOURCE = ("FROM source", "[WHERE condition]", "[DURING calendar]")
ROWS = ("[OF columns]", *SOURCE)
PARTITIONS = "[PARTITION BY columns]"
OPTIONS = "[WITH options]"
RESULT_CLAUSES = ("[HAVING condition]", "[ORDER BY columns]", "[LIMIT number]", "[OFFSET number]")

# It stands among the methods of USING, but goes with any of them.
HIERARCHY = "HIERARCHY"
# The type of a result's column that depends on the source, as that of the items does.
VARIES = SqlType("any", "ANY")


class Slot(NamedTuple):
    """A clause: its keywords, what follows them (`column`, `columns`, `source`, `model`, ...), and whether it must."""

    words: str
    takes: str
    needed: bool


@dataclass(frozen=True)
class StatementSpec:
    # Its rule in the grammar.
    rule: str
    summary: str
    # The opening, then a clause a line. Keywords are in capitals, and what may be left out is in square brackets.
    syntax: Sequence[str]
    # Runs on the demo tables. {samples} stands for the folder of their files.
    example: str
    # As `module:name`. It is called with the command, its options and the context, and gives an `Operator`.
    operator: str
    options: Sequence[Option] = ()
    # What may follow USING. If some options belong to certain methods, the first method is the default.
    methods: Sequence[str] = ()
    # Its result's own columns. Those of the source and of the partitions may stand beside them.
    columns: Sequence[Column] = ()
    # Columns that it gains when HAVING or ORDER BY names them.
    optional_columns: Sequence[Column] = ()
    # In the place of its own, where each method has columns of its own.
    method_columns: Mapping[str, Sequence[Column]] = field(default_factory=dict)
    # A clause that the grammar allows and `syntax` lacks is refused. These, by their rules, get a message and a hint
    # of their own.
    refused: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    # The clause, by its rule, that tells it from another statement with the same opening.
    decided_by: str = ""
    # The `Model` class, as `module:name`, for each method that it stores. Those names are part of the storage format.
    models: Mapping[str, str] = field(default_factory=dict)
    # What its form in the workbench starts from, and further tasks that the same statement serves.
    form: FormDefaults | None = None
    more_forms: Sequence[FormDefaults] = ()
    # When the workbench offers it as a next step, and how it is then filled in.
    follow_ups: Sequence[FollowUp] = ()
    # The columns that make up the pattern in each row, for FIND BASKETS.
    pattern_columns: Sequence[str] = ()
    # Whether the sandbox, and so the workbench, has no way to do what it does.
    needs_trust: bool = False
    # For the methods and kernels that `example` does not reach. They are compiled ahead, and tested as it is.
    more_examples: Sequence[str] = ()
    # What its page of help says below the syntax.
    remark: str = ""

    @property
    def opening(self) -> str:
        """The keywords that it always begins with."""
        return re.split(r" [a-z]| \w+ \|| TO ", re.sub(r" \[.*?\]", "", self.syntax[0]))[0]

    @property
    def variants(self) -> list[str]:
        """The keywords that may follow the first, such as CLOSED, or DISTINCT PRODUCTIVE."""
        found = re.match(r"\w+((?: \[[A-Z |]+\])*)", self.syntax[0])
        choices = [["", *words.split(" | ")] for words in re.findall(r"\[(.*?)\]", found[1] if found else "")]
        return [" ".join(filter(None, words)) for words in product(*choices)][1:]

    @property
    def title(self) -> str:
        return f"{self.opening} {self.decided_by.upper().replace('_', ' ')}".strip()

    @cached_property
    def clauses(self) -> list[Slot]:
        parts = (re.findall(r"(\[?)([A-Z ]+) (.*?)\]?$", line)[0] for line in self.syntax[1:])
        return [Slot(words, takes, not bracket) for bracket, words, takes in parts]

    @property
    def is_query(self) -> bool:
        """Whether its result is a table that HAVING, ORDER BY and LIMIT can work on."""
        return any(slot.words == "HAVING" for slot in self.clauses)

    def columns_with(self, keywords: str) -> Sequence[Column]:
        """The result's own columns, for a statement that has these words."""
        return next((own for method, own in self.method_columns.items() if method in keywords), self.columns)

    def bind(self, command: Command, context: Context) -> Operator:
        try:
            options = read_options(command, self.options, context)
            for clause in (clause for clause in self.refused if clause in command.clauses):
                raise Error(*self.refused[clause], command.clauses[clause].span)
            options.method = self._read_method(command)
            self._refuse_other_clauses(command)
            return resolve_name(self.operator)(command, options, context)
        except Error as error:
            error.hint = advice(command, [option.name for option in self.options], error) or error.hint
            raise

    def _refuse_other_clauses(self, command: Command) -> None:
        """Statements share rules of the grammar, so a clause may be parsed that this one has no use for."""
        for rule, clause in command.clauses.items():
            words = rule.upper().replace("_", " ")
            if words in grammar.spellings().values() and words not in " ".join(self.syntax):
                raise Error(f"{self.title} has no {words}", "leave it out", clause.span)

    def _read_method(self, command: Command) -> str | None:
        """The method that USING names, if any."""
        if any(slot.takes == "model" for slot in self.clauses):
            return None
        found = None
        for part in command.parts("using"):
            if not self.methods:
                raise Error("this statement has only one method", "leave USING out; options follow WITH", part.span)
            if part.tokens[0].key == HIERARCHY and HIERARCHY in self.methods:
                continue
            words = " ".join(token.key or token.span.text for token in part.tokens)
            if words not in self.methods:
                hint = did_you_mean(words.split()[0], self.methods, f"write USING {listing(self.methods)}")
                raise Error(
                    f"there is no method {part.span.text} for this statement", hint, part.span, code="unknown_name"
                )
            if found:
                raise Error("USING names two methods", "keep one", part.span)
            found = words
        if found is None and Slot("USING", "method", needed=True) in self.clauses:
            *others, last = self.methods
            raise Error(f"{self.opening} needs a method", f"add USING {', '.join(others)} or {last}")
        return found


def typed(columns: Sequence[Column], **types: SqlType) -> list[Column]:
    """A spec's columns, once the source has given those that vary their types."""
    return [Column(name, types[name] if kind is VARIES else kind) for name, kind in columns]
