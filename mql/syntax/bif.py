"""The text of a BIF file as its declarations. What they mean is not checked here."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import lark

from mql.errors import Error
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
            texts = _texts(values.children)
            places = {text: at for at, text in enumerate(texts)}
            variables.append(Declared(block.meta.line, name.strip('"'), str(size), texts, places))
        elif block.data == "probability":
            child, parents, *entries = block.children
            distributions.append(
                Distribution(block.meta.line, child.strip('"'), _texts(parents.children), list(map(_entry, entries)))
            )
    return variables, distributions


def malformed(line: int, problem: str, hint: str = "LOAD NETWORK reads discrete networks in BIF") -> Error:
    return Error(f"line {line} of the file: {problem}", hint)


def _entry(tree: Any) -> Entry:
    *condition, numbers = (_texts(words.children) for words in tree.children)
    return Entry(tree.meta.line, str(tree.data), condition[0] if condition else [], numbers)


def _texts(tokens: Iterable[str]) -> list[str]:
    return [token.strip('"') for token in tokens]


@cache
def _parser() -> lark.Lark:
    grammar = files("mql").joinpath("grammar/formats/bif.lark").read_text("utf-8")
    return lark.Lark(grammar, parser="lalr", propagate_positions=True)
