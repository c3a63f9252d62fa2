"""Where the cursor stands in a statement, by the grammar and the specs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mql.binder.options import Option
from mql.binder.spec import StatementSpec
from mql.errors import SourceText
from mql.statements import registry
from mql.syntax import unfinished
from mql.syntax.tokens import COMMENT, NUMBER, PARAMETER, QUOTED, STRING, UNCLOSED, WORD, Token, key_at, scan

# The key of the token that stands for the word at the cursor. No text can give it.
_HERE = "<here>"


def specs_for(words: Sequence[str]) -> list[StatementSpec]:
    """The specs whose opening these keywords make whole: the one that fits best first, then its siblings."""
    typed = " ".join(words).split()
    fitting = [
        g for g in registry.specs() if typed[:1] == g.opening.split()[:1] and set(g.opening.split()) <= set(typed[:4])
    ]
    return sorted(fitting, key=lambda g: (not set(g.title.split()) <= set(typed), -len(g.title)))


@dataclass(frozen=True)
class Cursor:
    # What has been typed of the word, name or string at the cursor.
    typed: str
    # The tokens of the statement, and then of each bracket around the cursor.
    levels: Sequence[Sequence[Token]]

    @staticmethod
    def at(text: str, position: int) -> "Cursor | None":
        """None inside a comment."""
        source = SourceText(text)
        before = list(scan(SourceText(text[:position])))
        start = position
        if before and before[-1].end == position:
            if before[-1].kind == COMMENT or before[-1].span.text.startswith("/*"):
                return None
            if before[-1].kind in (WORD, QUOTED, STRING, NUMBER, PARAMETER, UNCLOSED):
                start = before.pop().start
        touched = next(scan(source, start), None) if start < position else None
        end = touched.end if touched and touched.kind != UNCLOSED else position
        tokens = [*before, Token(WORD, _HERE, source, start, start), *scan(source, end)]
        levels = next(filter(None, map(_levels, unfinished.statements(source, tokens))))
        return Cursor(text[start:position], levels)

    @cached_property
    def before(self) -> Sequence[Token]:
        """The tokens between the innermost bracket and the cursor."""
        return _up_to_cursor(self.levels[-1])

    def key(self, back: int = 1) -> str:
        return key_at(self.before, len(self.before) - back)

    @cached_property
    def command(self) -> Sequence[Token]:
        """The innermost statement of MQL's that the cursor is in, unless it is in a query within that."""
        for tokens in reversed(self.levels):
            if begun := [found for found in unfinished.commands(tokens) if _levels(found)]:
                return begun[-1]
            if key_at(tokens, 0) in ("SELECT", "FROM", "WITH"):
                break
        return ()

    @property
    def is_among_clauses(self) -> bool:
        """Whether no bracket lies between that statement and the cursor."""
        return len(_levels(self.command)) == 1

    @cached_property
    def reading(self) -> unfinished.Reading:
        return unfinished.read(self.command)

    @cached_property
    def so_far(self) -> unfinished.Reading:
        return unfinished.read(_up_to_cursor(self.command))

    @cached_property
    def specs(self) -> list[StatementSpec]:
        return specs_for(self.reading.words)

    @cached_property
    def clause(self) -> tuple[str, str]:
        """The keyword that governs the cursor, and what the grammar has there: SQL, SOURCE, NAME and so on."""
        runs = self.reading.runs()
        return next(((keyword, run.terminal) for keyword, run in runs if _levels(run.tokens)), ("", ""))

    @property
    def takes(self) -> str:
        """What the spec says belongs at the cursor."""
        keyword, terminal = self.clause
        slots = (slot.takes for spec in self.specs for slot in spec.clauses if slot.words == keyword)
        return next(slots, self.specs[0].syntax[0].split()[-1] if self.specs and terminal else "")

    @cached_property
    def options(self) -> dict[str, Option]:
        """Those that may be named here."""
        return {option.name: option for option in self.specs[0].options} if self.takes == "options" else {}


def _levels(tokens: Sequence[Token]) -> list[Sequence[Token]]:
    """Empty if the cursor is not among the tokens."""
    for token in tokens:
        if token.key == _HERE:
            return [tokens]
        if inner := _levels(token.children):
            return [tokens, *inner]
    return []


def _up_to_cursor(tokens: Sequence[Token]) -> Sequence[Token]:
    return tokens[: next((at for at, token in enumerate(tokens) if _levels([token])), 0)]
