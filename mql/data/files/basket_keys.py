"""Baskets that have their key first, as in `T100,tea,jam`."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from mql.data.files.reading import ReadOptions
from mql.data.names import named_like_basket_key
from mql.data.query import literal
from mql.errors import Error
from mql.wording import shortened

_MARKS = "\t;,|: "
_COUNTER = re.compile(r"(\D*)(\d{1,18})")
_NAMES_ITEMS = re.compile(r"(?i).*(item|product|article|goods|purchase).*|(column|col|v|x)?[ _.]?\d*|unnamed.*")
_WORDS = re.compile(r"""[^\s,;|:"'\[\]{}]+""")


class Keys(NamedTuple):
    # What follows the key.
    mark: str
    has_header: bool
    # Unless the user or a header says that they are keys, they begin with this, and must count up through the file.
    prefix: str | None

    @property
    def pattern(self) -> str:
        """Its groups are the key and the items."""
        mark = " \t" if self.mark == " " else re.escape(self.mark).replace("\\\t", "\t")
        return f'^ *("[^"]*"|[^{mark}]*)(?: *[{mark}] *|$)(.*)'

    def split(self, line: str) -> tuple[str, str]:
        parts = re.match(self.pattern, line.rstrip("\n"))
        return (parts[1].strip(' "'), parts[2]) if parts else ("", line)

    def sql(self, line: str) -> tuple[str, str]:
        key, items = (f"regexp_extract({line}, {literal(self.pattern)}, {group})" for group in (1, 2))
        return f"""nullif(trim({key}, ' "'), '')""", items


def find_keys(head: Sequence[str], delimiter: str | None, options: ReadOptions) -> Keys | None:
    """From the first lines that are not blank."""
    for mark in "" if options.key is False else delimiter or _MARKS:
        keys = Keys(mark, False, None)
        (name, names), *rows = map(keys.split, head)
        if not any(items for _, items in rows or [(name, names)]) or re.search("[\t;,|]", name):
            continue
        words = {word for _, items in rows for word in _WORDS.findall(items)}
        is_named = named_like_basket_key(name) and name not in words and all(key != name for key, _ in rows)
        if options.key or (is_named and options.header is not False):
            if not options.key and mark in "\t;,|":
                _check_header(name, names.split(mark))
            return Keys(mark, is_named if options.header is None else options.header, None)
        has_header = not _COUNTER.fullmatch(name) if options.header is None else options.header
        if has_header and (not name or name in words or not set(_WORDS.findall(names)).isdisjoint(words)):
            continue
        if (prefix := _counting([key for key, _ in ([] if has_header else [(name, "")]) + rows], words)) is not None:
            return Keys(mark, has_header, prefix)
    return None


def _counting(keys: Sequence[str], items: set[str]) -> str | None:
    """What the keys begin with, if they count up, and no item is like them."""
    parts = [part for key in keys if (part := _COUNTER.fullmatch(key))]
    if len(parts) < max(len(keys), 2) or len({part[1] for part in parts}) > 1:
        return None
    prefix = parts[0][1]
    counts_up = all(int(a[2]) < int(b[2]) for a, b in pairwise(parts))
    # A number may be part of an item's name, as in `7 up`.
    alike = sum(bool((part := _COUNTER.fullmatch(item)) and part[1] == prefix) for item in items)
    is_apart = alike == 0 if prefix else 2 * alike < len(items)
    return prefix if counts_up and is_apart and (len(keys) > 2 or prefix.upper().startswith("T")) else None


def _check_header(key: str, others: Sequence[str]) -> None:
    names = [name.strip(' "') for name in others]
    if sum(map(bool, names)) > 1 and not all(map(_NAMES_ITEMS.fullmatch, names)):
        raise Error(
            f"the file is a table with the columns {shortened(', '.join([key, *names]))}, not a basket a line",
            f"read it with LOAD TABLE and mine it with GROUP BY {key}; KEY true takes all after the key for items",
        )
