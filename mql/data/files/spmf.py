"""The formats of the SPMF library: sequences, and baskets whose items have names or utilities.

Lines that begin with `#`, `%` or `@` are no data. Among them, `@ITEM=1=tea` gives an item its name.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, from_texts, to_numpy
from mql.data.files.blocks import NotPlainError, lend
from mql.data.files.clean_copy import after_lines, read_lines, write_copy
from mql.data.files.reading import ReadOptions, Report
from mql.data.files.text import TextFile
from mql.data.files.words import Numbers, Words
from mql.data.query import matches
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import shortened

NAMING = "@ITEM="
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_SMALL, _LARGE = "0|[1-9][0-9]{0,8}", "0|[1-9][0-9]{0,17}"
_ITEMS = r"[0-9]+(?: +[0-9]+)*"
_WITH_UTILITIES = rf"{_ITEMS} *: *{_NUMBER} *: *{_NUMBER}(?: +{_NUMBER})*"


def is_spmf(head: Sequence[str]) -> bool:
    """Whether these first lines of baskets have more in them than a plain file's."""
    if not any(map("".join(head).__contains__, ":%@")):
        return False
    lines = [" ".join(line.split()) for line in head if line.strip()]
    data = [line for line in lines if line[0] not in "#%@"]
    if any(line.startswith((NAMING, "@CONVERTED_FROM")) for line in lines):
        return True
    if data and all(re.fullmatch(_WITH_UTILITIES, line) for line in data[:5]):
        return not all(re.fullmatch(r"\d\d?:\d\d:\d\d", line) for line in data)  # Times of day.
    has_remarks = any(line[0] in "%@" for line in lines)
    return has_remarks and bool(data) and all(re.fullmatch(_ITEMS, line) for line in data)


class _Lines:
    """The data lines in a table of `number` and `line`, in which each word has a space of its own on both sides."""

    def __init__(self, scratch: Scratch, text: TextFile, path: Path, skip: int, report: Report) -> None:
        self._scratch, self._text = scratch, text
        copy = read_lines(path)
        spaced = r"regexp_replace(' ' || line || ' ', '\s+', '  ', 'g')[2:-2]"
        numbered = f"SELECT row_number() OVER () + {skip} AS number, line FROM {copy}"
        self.table = scratch.table(
            rf"SELECT number, {spaced} AS line FROM ({numbered}) WHERE regexp_matches(line, '^\s*[^\s#%@]')"
        )
        parts = "regexp_extract(line, '^@ITEM=([^=]+)=(.*)', ['item', 'name'])"
        self.names = scratch.table(
            f"SELECT trim(parts.item) AS item, min(trim(parts.name)) AS name "
            f"FROM (SELECT {parts} AS parts FROM {copy} WHERE prefix(line, '{NAMING}')) "
            "WHERE parts.name != '' GROUP BY 1"
        )
        self.has_names = bool(scratch.database.fetch(f"SELECT 1 FROM {self.names} LIMIT 1"))
        if self.has_names:
            report.choices.append("items by the names that its @ITEM lines give")

    def any(self, condition: str) -> bool:
        return bool(self._scratch.database.fetch(f"SELECT 1 FROM {self.table} WHERE {condition} LIMIT 1"))

    def refuse(self, condition: str, what: str, hint: str) -> None:
        faulty = f"SELECT number, line FROM {self.table} WHERE {condition} ORDER BY 1 ASC LIMIT 1"
        for number, line in self._scratch.database.fetch(faulty):
            raise Error(f"line {number} of {self._text.name} is not {what}: {shortened(' '.join(line.split()))}", hint)

    def item_type(self, items: str) -> str:
        """`items` is a query with a column `item`."""
        fits = ", ".join(f"bool_and({matches('item', pattern)})" for pattern in (_SMALL, _LARGE))
        ((rows, small, large),) = self._scratch.database.fetch(
            f"SELECT count(*), {fits} FROM (SELECT DISTINCT item FROM ({items}))"
        )
        if not rows:
            raise Error("the file holds no data", "check the file and its path")
        return "VARCHAR" if self.has_names or not large else "INTEGER" if small else "BIGINT"


def read_spmf_baskets(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report) -> str:
    """A query with columns `basket` and `items`, and `utilities` if the file has them."""
    skip = options.skip or 0
    lines = _Lines(scratch, text, write_copy(scratch, after_lines(text, skip), len), skip, report)
    lines.refuse("suffix(line, ' -2 ')", "a basket", "read a file of sequences with LOAD SEQUENCES")
    items, amounts = (_words(f"split_part(line, ':', {part})") for part in (1, 3))
    utilities = ""
    if lines.any("contains(line, ':')"):
        lines.refuse(
            f"NOT regexp_full_match(trim(line), '{_WITH_UTILITIES}') OR len({items}) != len({amounts})",
            "a basket with utilities",
            "write the items, their total utility, and a utility for each, as in 1 2 3:9:2 3 4",
        )
        is_whole = not lines.any("regexp_matches(split_part(line, ':', 3), '[.eE]|[0-9]{19}')")
        utilities = f", {amounts}::{'BIGINT' if is_whole else 'DOUBLE'}[] AS utilities"
        report.choices.append("SPMF's format with utilities")
    baskets = scratch.table(f"SELECT row_number() OVER () AS basket, {items} AS items{utilities} FROM {lines.table}")
    kind = lines.item_type(f"SELECT unnest(items) AS item FROM {baskets}")
    if not lines.has_names:
        return f"SELECT * REPLACE (items::{kind}[] AS items) FROM {baskets}"
    each = f"SELECT basket, unnest(items) AS item, generate_subscripts(items, 1) AS place FROM {baskets}"
    named = (
        f"SELECT basket, list(coalesce(name, item) ORDER BY place ASC) AS named "
        f"FROM ({each}) LEFT JOIN {lines.names} USING (item) GROUP BY basket"
    )
    return (
        f"SELECT * EXCLUDE (named) REPLACE (named AS items) FROM {baskets} JOIN ({named}) USING (basket) "
        "ORDER BY basket ASC"
    )


def read_sequences(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report) -> str:
    """A query with columns `id`, `position` and `item`. An empty sequence keeps one row, whose item is NULL.

    Items stand between spaces, with -1 after each element and -2 after each sequence. `<3>` is an element's time.
    """
    skip = options.skip or 0
    copy = write_copy(scratch, after_lines(text, skip), len)
    with suppress(NotPlainError):
        return _plain_sequences(scratch, Words(scratch, copy, " "))
    lines = _Lines(scratch, text, copy, skip, report)
    hint = "write each as in 1 2 -1 3 -1 -2; LOAD TABLE reads a row for each event"
    lines.refuse("NOT suffix(line, ' -2 ')", "an SPMF sequence", hint)
    position, element = "place", "element"
    if lines.any("regexp_matches(line, ' <[0-9]+> ')"):
        timed = r"( <[0-9]{1,18}> ( [^ <]+ )*?( -1 | -2 )| -2 )*"
        untimed = r"(^| -[12] ) ([^< -]|-[^2]|-2[^ ])| -1  -1 "
        lines.refuse(
            f"NOT regexp_full_match(line, '{timed}') OR regexp_matches(line, '{untimed}')",
            "a sequence with a time for each element",
            "write each as in <0> 1 2 -1 <3> 3 -1 -2",
        )
        position, element = "coalesce(element[1][2:-2]::BIGINT, 0)", "if(len(element) > 1, element[2:], [NULL])"
        report.choices.append("each element's time as its position")

    elements = f"[{_words('element')} FOR element IN string_split(body, ' -1 ') IF trim(element) != '']"
    sequences = (
        f"SELECT row_number() OVER () AS id, {elements} AS elements "
        f"FROM (SELECT unnest(string_split(line, ' -2 ')[:-2]) AS body FROM {lines.table})"
    )
    events = scratch.table(
        f"SELECT id, {position} AS position, unnest({element}) AS item "
        "FROM (SELECT id, unnest(range(1, greatest(len(elements), 1) + 1)) AS place, "
        f"unnest(if(len(elements) = 0, [[NULL]], elements)) AS element FROM ({sequences}))"
    )
    kind = lines.item_type(f"FROM {events}")
    if not lines.has_names:
        return f"SELECT id, position, item::{kind} AS item FROM {events}"
    return (
        f"SELECT id, position, coalesce(name, item) AS item FROM {events} LEFT JOIN {lines.names} USING (item) "
        f"ORDER BY {events}.rowid ASC"
    )


def _plain_sequences(scratch: Scratch, words: Words) -> str:
    """Where there is nothing but whole numbers, and no sequence is empty."""

    def are(pattern: str) -> Numbers:
        return to_numpy(pc.match_substring_regex(words.distinct, f"^(?:{pattern})$"))

    is_word, is_item, is_end = ~are(""), are(_LARGE), are("-2")
    if not is_item.any() or not are(f"{_LARGE}|-[12]|").all():
        raise NotPlainError
    kind = pa.int32() if np.array_equal(is_item, are(_SMALL)) else pa.int64()
    items = pc.if_else(from_numpy(is_item), words.distinct, from_texts(["0"])[0]).cast(kind)
    batches, sequences = [], 0
    for block in words.blocks():
        codes, offsets = block.only(is_word)
        at, ends = np.flatnonzero(is_item.take(codes)), np.flatnonzero(is_end.take(codes))
        bounds = np.append(0, np.searchsorted(at, ends))
        sizes = np.diff(bounds)
        if not sizes.all() or not is_end[codes[offsets[1:][np.diff(offsets) > 0] - 1]].all():
            raise NotPlainError
        elements = np.cumsum(np.diff(at, prepend=-2) > 1, dtype=np.int64)
        ids = np.repeat(np.arange(1, len(ends) + 1, dtype=np.int64) + sequences, sizes)
        positions = elements - np.repeat(elements[bounds[:-1]] - 1, sizes)
        columns = [from_numpy(ids), from_numpy(positions), items.take(from_numpy(codes[at]))]
        batches.append(pa.RecordBatch.from_arrays(columns, ["id", "position", "item"]))
        sequences += len(ends)
    return f"FROM {lend(scratch, pa.Table.from_batches(batches))}"


def _words(text: str) -> str:
    return f"[word FOR word IN string_split({text}, ' ') IF word != '']"
