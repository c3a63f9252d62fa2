"""Whole columns as text, by Arrow's string kernels: the same text that `wording.cell_text` gives a value, or JSON.

A rule that only Python can apply, such as the escaping of a control character, is applied once to each distinct text
that a pattern picks out.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, from_texts, to_numpy, whole
from mql.data.rows import Rows
from mql.data.stop import map_in_order
from mql.data.types import DOUBLE, VARCHAR, Column, SqlType
from mql.wording import CONTROL, element_text, printable, width

Outcome = TypeVar("Outcome")

_TEXT = pa.large_string()
_BYTES_AT_ONCE = 1 << 21
# For fewer numbers, Python spells them before DuckDB has parsed the query.
_FEW_NUMBERS = 2000
# At least the texts that `element_text` quotes.
_MAY_NEED_QUOTES = r"""[,\[\]{}]|^[\pC\pZ'"]|[\pC\pZ]$|^$|^NULL$"""


def in_batches(rows: Rows, work: Callable[[Rows], Outcome], most_rows: int = 0) -> Iterator[Outcome]:
    """What `work` makes of each batch of displayable rows, in order."""
    step = max(1, _BYTES_AT_ONCE * len(rows) // max(rows.table.nbytes, 8 * len(rows), 1))
    step = min(step, most_rows or step)
    if len(rows) <= step:
        yield from [work(rows.displayable())] if len(rows) else []
        return
    batches = (rows.slice(start, step) for start in range(0, len(rows), step))
    yield from map_in_order(lambda batch: work(batch.displayable()), batches, pa.cpu_count())


def heading_of(rows: Rows) -> Rows:
    """One row of the columns' names."""
    names = [column.name for column in rows.columns]
    return Rows.of([Column(name, VARCHAR) for name in names], [from_texts([name]) for name in names])


def plain_texts(values: pa.Array | pa.ChunkedArray, kind: SqlType, null: str = "NULL") -> pa.Array:
    array = whole(values)
    return _filled(array.cast(_TEXT) if _is_text(kind) else _spelt(array, kind, _PLAIN), null)


def json_texts(values: pa.Array | pa.ChunkedArray, kind: SqlType) -> pa.Array:
    return _element_texts(whole(values), kind, _JSON)


def json_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=printable(text) != text)


def holds_text(kind: SqlType) -> bool:
    """Whether a user's characters can be in its text. Otherwise that has only digits, signs and brackets."""
    return _is_text(kind) or kind.id == "struct" or any(holds_text(child) for _, child in kind.children)


def concatenated(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    """Row by row. It is NULL where any part is."""
    return pc.binary_join_element_wise(
        *(_scalar(one) if isinstance(one, str) else one for one in parts), _scalar(separator)
    )


def replaced(texts: pa.Array, pattern: str, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """With `change` made to those in which the pattern, in RE2's syntax, is found."""
    found = pc.match_substring_regex(texts, pattern)
    return pc.replace_with_mask(texts, found, change(texts.filter(found))) if found.true_count else texts


def each_distinct(change: Callable[[str], str]) -> Callable[[pa.Array], pa.Array]:
    return lambda texts: _by_distinct(texts, lambda some: _texts(list(map(change, some.to_pylist()))))


def printable_texts(texts: pa.Array) -> pa.Array:
    return replaced(texts, f"[{CONTROL}]", each_distinct(printable))


def widths_of(texts: pa.Array) -> np.ndarray:
    """The terminal cells that each printable text takes."""
    text, lengths = as_one_text(texts), to_numpy(pc.binary_length(texts))
    if text.isascii():
        return lengths
    points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    cells = np.bincount(points)
    present = np.flatnonzero(cells)
    cells[present] = [width(chr(point)) for point in present]
    ends = np.append(0, np.cumsum(to_numpy(pc.utf8_length(texts))))
    return np.diff(np.append(0, np.cumsum(cells[points]))[ends])


def blanks(counts: np.ndarray) -> pa.Array:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return pa.Array.from_buffers(_TEXT, len(counts), [None, pa.py_buffer(offsets), pa.py_buffer(b" " * offsets[-1])])


def as_one_text(texts: pa.Array) -> str:
    """The texts end to end. None may be NULL."""
    if not len(texts):
        return ""
    _, offsets, characters = texts.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[texts.offset, texts.offset + len(texts)]]
    return str(memoryview(characters)[start:end], "utf-8")


class _Notation(NamedTuple):
    """How values are written inside a list or a struct."""

    null: str
    strings: Callable[[pa.Array], pa.Array]
    keys: Callable[[pa.Array, SqlType], pa.Array]
    not_finite: Callable[[float], str]


def _json_strings(texts: pa.Array) -> pa.Array:
    quoted = concatenated('"', texts, '"')
    if not (is_odd := pc.match_substring_regex(texts, f'["\\\\{CONTROL}]')).true_count:
        return quoted
    odd = texts.filter(is_odd)
    escaped = concatenated('"', pc.replace_substring(pc.replace_substring(odd, "\\", "\\\\"), '"', '\\"'), '"')
    has_controls = pc.match_substring_regex(odd, f"[{CONTROL}]")
    escaped = pc.replace_with_mask(escaped, has_controls, each_distinct(json_string)(odd.filter(has_controls)))
    return pc.replace_with_mask(quoted, is_odd, escaped)


_PLAIN: _Notation = _Notation(
    "NULL",
    lambda texts: replaced(texts, _MAY_NEED_QUOTES, each_distinct(element_text)),
    lambda keys, kind: _element_texts(keys, kind, _PLAIN),
    repr,
)
_JSON = _Notation(
    "null", _json_strings, lambda keys, kind: _json_strings(plain_texts(keys, kind)), lambda x: f'"{json.dumps(x)}"'
)


def _element_texts(array: pa.Array, kind: SqlType, notation: _Notation) -> pa.Array:
    return _filled(_spelt(array, kind, notation), notation.null)


def _spelt(array: pa.Array, kind: SqlType, notation: _Notation) -> pa.Array:
    """A NULL stays NULL, unless it is inside a value."""
    if array.null_count == len(array):
        return pa.nulls(len(array), _TEXT)
    if kind.is_list:
        return _bracketed(array, "[]", _element_texts(array.flatten(), kind.element, notation))
    if kind.id == "map":
        entries = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
        (keys, values), ((_, key), (_, value)) = entries.flatten().flatten(), kind.children
        pairs = concatenated(notation.keys(keys, key), ": ", _element_texts(values, value, notation))
        return _bracketed(entries, "{}", pairs)
    if kind.id == "struct":
        names = notation.keys(_texts([name for name, _ in kind.children]), VARCHAR).to_pylist()
        fields = (
            concatenated(f"{name}: ", _element_texts(values, child, notation))
            for name, values, (_, child) in zip(names, array.flatten(), kind.children, strict=True)
        )
        inside = concatenated(*fields, separator=", ") if names else blanks(np.zeros(len(array), np.int64))
        return _where_valid(array, concatenated("{", inside, "}"))
    if kind.is_float:
        return _by_distinct(array.cast(pa.float64()), lambda numbers: _shortest(numbers, notation.not_finite))
    return _by_distinct(array.cast(_TEXT), notation.strings) if _is_text(kind) else array.cast(_TEXT)


def _shortest(numbers: pa.Array, not_finite: Callable[[float], str]) -> pa.Array:
    """The fewest digits that give each double back. Python and DuckDB write them alike, and Arrow does not."""
    values = to_numpy(numbers)
    if len(values) < _FEW_NUMBERS:
        texts = _texts(list(map(repr, values.tolist())))
    else:
        texts = whole(Rows.of([Column("number", DOUBLE)], [numbers]).cast(["VARCHAR"]).column(0)).cast(_TEXT)
    if not (is_special := ~np.isfinite(values)).any():
        return texts
    return pc.replace_with_mask(
        texts, from_numpy(is_special), _texts(list(map(not_finite, values[is_special].tolist())))
    )


def _bracketed(lists: pa.Array, brackets: str, elements: pa.Array) -> pa.Array:
    offsets = np.zeros(len(lists) + 1, np.int64)
    np.cumsum(to_numpy(pc.list_value_length(lists)), out=offsets[1:])
    inside = pc.binary_join(pa.LargeListArray.from_arrays(from_numpy(offsets), elements), _scalar(", "))
    return _where_valid(lists, concatenated(brackets[0], inside, brackets[1]))


def _where_valid(values: pa.Array, texts: pa.Array) -> pa.Array:
    return pc.if_else(values.is_valid(), texts, pa.nulls(1, _TEXT)[0]) if values.null_count else texts


def _by_distinct(values: pa.Array, spell: Callable[[pa.Array], pa.Array]) -> pa.Array:
    encoded = values.dictionary_encode()
    return spell(encoded.dictionary).take(encoded.indices)


def _filled(texts: pa.Array, null: str) -> pa.Array:
    return pc.coalesce(texts, _scalar(null)) if texts.null_count else texts


def _is_text(kind: SqlType) -> bool:
    """Once it is displayable."""
    return not (kind.children or kind.is_number or kind.id in ("boolean", "null", "struct"))


def _texts(texts: Sequence[str]) -> pa.Array:
    return from_texts(texts).cast(_TEXT)


def _scalar(text: str) -> pa.Scalar:
    return _texts([text])[0]
