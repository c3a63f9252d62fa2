"""Reading text that is still being typed, where nothing is an error yet."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from mql.errors import Error, SourceText
from mql.syntax import grammar, tagging
from mql.syntax.parser import QUERY_HOSTS, is_command
from mql.syntax.tagging import Tagged
from mql.syntax.tokens import COMMENT, GROUP, MAX_NESTING, SYMBOL, Token, scan

_COMMAND = re.compile(r"(?m)^[ \t]*((?:\.(?![0-9])|\\).*)")


def command_lines(text: str) -> Iterator[tuple[int, int]]:
    """Where the shell's commands lie: lines between statements that begin with a dot or a backslash."""
    source, at = SourceText(text), 0
    while _COMMAND.search(text, at):
        between = True
        for token in scan(source, at):
            if between and token.key in (".", "\\"):
                line = _COMMAND.match(text, text.rfind("\n", 0, token.start) + 1)
                if line and line.start(1) == token.start:
                    yield line.span(1)
                    at = line.end()
                    break
            between = token.key == ";" or (between and token.kind == COMMENT)
        else:
            return


def statements(source: SourceText, tokens: Iterable[Token]) -> Iterator[list[Token]]:
    """As `split_statements` does, but a bracket that is left open closes where its statement ends."""
    levels: list[list[Token]] = [[]]
    for token in chain(tokens, [Token(SYMBOL, ";", source, len(source.text), len(source.text))]):
        closes = {";": len(levels) - 1}.get(token.key, token.key in (")", "]", "}") and len(levels) > 1)
        for _ in range(closes):
            inside = levels.pop()
            levels[-1][-1] = levels[-1][-1]._replace(kind=GROUP, end=token.end, children=inside)
        if token.key == ";":
            yield levels[0]
            levels = [[]]
        elif not closes and token.kind != COMMENT:
            levels[-1].append(token)
            if token.key in ("(", "[", "{") and len(levels) <= MAX_NESTING:
                levels.append([])


class Reading(NamedTuple):
    """As much of one of MQL's statements as makes sense."""

    tagged: Sequence[Tagged]

    @property
    def words(self) -> list[str]:
        """Its keywords."""
        return [word for item in self.tagged if (word := grammar.spellings().get(item.terminal, ",")) != ","]

    def runs(self) -> Iterator[tuple[str, Tagged]]:
        """Each stretch between keywords, with the keyword that governs it."""
        keyword = ""
        for item in self.tagged:
            if item.terminal not in grammar.spellings():
                yield keyword, item
            elif item.terminal != "COMMA":
                keyword = grammar.spellings()[item.terminal]

    def following(self) -> set[str]:
        """The keywords that may come next."""
        terminals = grammar.expected("statement", tuple(item.terminal for item in self.tagged))
        return {word for terminal in terminals if (word := grammar.spellings().get(terminal, ""))[:1].isalpha()}


def read(tokens: Sequence[Token]) -> Reading:
    tagged: list[Tagged] = []
    with suppress(Error):
        for item in tagging.tag("statement", tokens) if tokens else ():
            tagged.append(item)
    return Reading(tagged)


def commands(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """The statements of MQL's that end this run of tokens, outermost first: EXPLAIN, say, and its subject."""
    for _ in range(MAX_NESTING):
        tokens = tokens[command_start(tokens) :]
        if not tokens:
            return
        yield tokens
        tokens = next((item.tokens for item in read(tokens).tagged if item.terminal == "STATEMENT"), ())


def command_start(tokens: Sequence[Token]) -> int:
    """Where a statement of MQL's begins among the tokens, or their number if none does."""
    if not tokens or is_command(tokens):
        return 0
    for at, token in enumerate(tokens if tokens[0].key in (*QUERY_HOSTS, "WITH") else ()):
        if token.key in ("SELECT", "FROM"):
            break
        if token.key in grammar.expected("query", ()) and tokens[at - 1].key not in ("TABLE", "INTO", "WITH", "."):
            return at
    return len(tokens)
