"""The text of a BIF file as its declarations. What they mean is not checked here."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import lark

from mql.errors import Error
from mql.syntax.grammar import GRAMMAR
from mql.wording import shortened


class Declared(NamedTuple):
    line: int
    name: str
    size: str
    values: list[str]
    places: dict[str, int]  # Of each value among them.


class Entry(NamedTuple):
    line: int
    kind: str  # row, table or default
    condition: list[str]
    numbers: list[str]


class Distribution(NamedTuple):
    line: int
    child: str
    parents: list[str]
    entries: list[Entry]


def parse_bif(text: str) -> tuple[list[Declared], list[Distribution]]:
    try:
        blocks: list[Any] = _parser().parse(text).children
    except lark.UnexpectedInput as error:
        found = error.token if isinstance(error, lark.UnexpectedToken) else text[error.pos_in_stream or 0]
        raise malformed(error.line, f"unexpected {shortened(found, 30) or 'end of the file'}") from None
    variables, distributions = [], []
    for block in blocks:
        if block.data == "variable":
            name, size, values = block.children
            texts = _states(values.children, str(size), text)
            places = {text: at for at, text in enumerate(texts)}
            variables.append(Declared(block.meta.line, name.strip('"'), str(size), texts, places))
        elif block.data == "probability":
            child, parents, *entries = block.children
            names = _texts(parents.children)
            read = [_entry(entry, len(names), text) for entry in entries]
            distributions.append(Distribution(block.meta.line, child.strip('"'), names, read))
    return variables, distributions


def can_hold(text: str) -> bool:
    """BIF has no escapes."""
    return not re.search(r'["\n\r\0]', text)


def spelt(text: str) -> str:
    """A name or a state, in quotes unless it is a plain word."""
    is_keyword = text in ("network", "variable", "probability", "property", "type", "discrete", "table", "default")
    return text if re.fullmatch(r"[\w.+-]+", text) and not is_keyword else f'"{text}"'


def malformed(line: int, problem: str, hint: str = "LOAD NETWORK reads discrete networks in BIF") -> Error:
    return Error(f"line {line} of the file: {problem}", hint)


def _entry(tree: Any, parents: int, text: str) -> Entry:
    *condition, numbers = (words.children for words in tree.children)
    states = _states(condition[0], str(parents), text) if condition else []
    return Entry(tree.meta.line, str(tree.data), states, _texts(numbers))


def _states(tokens: Sequence[Any], expected: str, text: str) -> list[str]:
    """A state may have spaces in it, so where commas give as many as are expected, only they part them."""
    runs = [list(run) for is_comma, run in groupby(tokens, lambda token: token == ",") if not is_comma]
    if str(len(runs)) != expected:
        return _texts(tokens)
    return _texts(text[run[0].start_pos : run[-1].end_pos] for run in runs)


def _texts(tokens: Iterable[str]) -> list[str]:
    return [token.strip('"') for token in tokens if token != ","]


@cache
def _parser() -> lark.Lark:
    grammar = (GRAMMAR / "formats/bif.lark").read_text("utf-8")
    return lark.Lark(grammar, parser="lalr", propagate_positions=True)
