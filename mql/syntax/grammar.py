"""The Lark grammar, and the two things asked of it: what may come next, and the tree of a statement."""

import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

END = "$END"

_PACKAGE = Path(__file__).parent.parent
# A wheel has the folder inside the package, and a checkout has it at the top.
GRAMMAR = _PACKAGE / "grammar" if (_PACKAGE / "grammar").is_dir() else _PACKAGE.parent / "grammar"


def grammar_text() -> str:
    parts = sorted(GRAMMAR.glob("*.lark"), key=lambda file: (file.name != "core.lark", file.name))
    return "\n".join(file.read_text("utf-8") for file in parts)


@cache
def _parser() -> lark.Lark:
    """Building the LALR table takes longer than a small statement, so it is kept beside Python's bytecode.

    Lark's own cache is a pickle. This is the JSON that `lark.tools.serialize` writes.
    """
    text = grammar_text()
    kept = _table_file(text)
    with suppress(OSError, ValueError, LookupError):
        return lark.Lark.load(json.loads(kept.read_bytes(), object_hook=_with_whole_keys))
    # The lexer stays unused, since tokens are fed to the parser one by one, already tagged.
    parser = lark.Lark(text, parser="lalr", lexer="basic", start=["statement", "query"], keep_all_tokens=True)
    data, memo = parser.memo_serialize([TerminalDef, Rule])
    with suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps({"data": data, "memo": memo}), "ascii")
    return parser


def _table_file(grammar: str) -> Path:
    key = zlib.crc32(f"{lark.__version__} {grammar}".encode())
    return Path(cache_from_source(__file__)).with_name(f"grammar-{key:08x}.json")


def _with_whole_keys(entries: dict[str, Any]) -> dict[Any, Any]:
    return {int(key) if key.isdigit() else key: value for key, value in entries.items()}


@cache
def spellings() -> dict[str, str]:
    """Each keyword's terminal, with its words."""
    return {terminal.name: terminal.pattern.value for terminal in _parser().terminals}


@cache
def keywords_by_first_word() -> dict[str, list[tuple[str, list[str]]]]:
    """The terminals that begin with each word, with all their words. The longest come first."""
    found: dict[str, list[tuple[str, list[str]]]] = {}
    for terminal, spelling in sorted(spellings().items(), key=lambda pair: -len(pair[1])):
        found.setdefault(spelling.split()[0], []).append((terminal, spelling.split()))
    return found


@lru_cache(maxsize=4096)
def expected(start: str, history: tuple[str, ...]) -> frozenset[str]:
    """The terminals that may follow these."""
    return frozenset(_fed(start, history).accepts())


@cache
def mining_verbs() -> frozenset[str]:
    """The words, such as MINE and FIND, that open a query together with a second keyword. SHOW is also SQL's."""
    verbs = expected("query", ()) - {"SHOW"}
    return frozenset(verb for verb in verbs if expected("query", (verb,)) <= spellings().keys())


@lru_cache(maxsize=256)
def parse(start: str, terminals: tuple[str, ...]) -> lark.Tree[lark.Token]:
    """The tree of a valid statement. Each leaf's value is its place among the terminals."""
    return _fed(start, terminals).feed_eof()


def _fed(start: str, terminals: Sequence[str]) -> Any:
    parser = _parser().parse_interactive("", start=start)
    for place, terminal in enumerate(terminals):
        parser.feed_token(lark.Token(terminal, str(place)))
    return parser
