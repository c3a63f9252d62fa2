"""What each part of the typed text is, for colouring. Nothing here knows of a terminal."""

from collections.abc import Collection, Iterator, Sequence

from mql.errors import SourceText
from mql.syntax import grammar, tagging, unfinished
from mql.syntax.parser import is_query
from mql.syntax.tokens import COMMENT, NUMBER, PARAMETER, STRING, UNCLOSED, WORD, Token, key_at, scan


def roles(text: str, reserved: Collection[str]) -> list[tuple[int, int, str]]:
    """The start, end and role of each part that has one, in order."""
    found, at = [], 0
    for start, end in [*unfinished.command_lines(text), (len(text), len(text))]:
        source = SourceText(text[:start])
        tokens = list(scan(source, at))
        words = dict(
            pair for statement in unfinished.statements(source, tokens) for pair in _words(statement, reserved)
        )
        for token in tokens:
            if token.kind == UNCLOSED:
                found.append((token.start, token.end, COMMENT if text[token.start] == "/" else STRING))
            elif role := token.kind if token.kind in (COMMENT, NUMBER, PARAMETER, STRING) else words.get(token.start):
                found.append((token.start, token.end, role))
        found += [(start, end, "command")] if end > start else []
        at = end
    return found


def _words(tokens: Sequence[Token], reserved: Collection[str], is_statement: bool = True) -> Iterator[tuple[int, str]]:
    """Later ones overrule earlier ones. Most of SQL's keywords are good names too, so they count only up front."""
    opening = len(tagging.opening("statement", tokens)) or 1 if is_statement else 0
    for at, token in enumerate(tokens):
        is_keyword = at < opening or token.key in reserved or token.key == "BY"
        if token.kind == WORD and is_keyword and "." not in (key_at(tokens, at - 1), key_at(tokens, at + 1)):
            yield token.start, "keyword"
        yield from _words(token.children, reserved, is_statement=False)
    for command in unfinished.commands(tokens) if is_statement or is_query(tokens) else ():
        reading = unfinished.read(command)
        for item in reading.tagged:
            if item.terminal in grammar.spellings():
                yield from ((token.start, "keyword") for token in item.tokens if token.kind == WORD)
        for keyword, run in reading.runs():
            if keyword == "WITH":
                yield from ((token.start, "option") for token in run.tokens if token.kind == WORD)
