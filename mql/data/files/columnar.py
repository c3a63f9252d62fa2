"""A block of delimited text parsed by Arrow, with all columns that are spelt alike tested and converted as one."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from mql.data.arrow import from_numpy, from_texts, list_array, to_numpy, whole
from mql.data.files.blocks import NotPlainError
from mql.data.files.records import BLANKS
from mql.data.files.spellings import MISSING, Spelling

_TYPES = {"BIGINT": pa.int64(), "DOUBLE": pa.float64(), "DATE": pa.date32(), "TIMESTAMP": pa.timestamp("us")}
_NO_TEXT = pa.nulls(1, pa.string())[0]
# No field holds a NUL.
_SEPARATOR = from_texts(["\0"])[0]


class Fit(IntEnum):
    """How well fields match their patterns."""

    NARROWEST = 0
    TIDY = 1
    PADDED = 2  # With spaces around a value, or a mark for a missing one.
    IRREGULAR = 3


class Form(NamedTuple):
    """What a column is expected to hold. A pattern is "" if it must be empty, and None for any text."""

    pattern: str | None
    narrowest: str | None
    spelling: Spelling | None

    @property
    def arrow_type(self) -> pa.DataType | None:
        """If Arrow converts it as SQL would."""
        one = self.spelling
        return _TYPES[one.type] if one and (one.is_cast or one.type == "DOUBLE") else None


class ParsedBlock(NamedTuple):
    fit: Fit
    # The places of the columns that do not match their narrowest patterns.
    wider: set[int]
    # If they were asked for: trimmed, without the blank ones, and converted where the form has an `arrow_type`.
    rows: pa.Table | None


def field_pattern(pattern: str, padded: bool) -> str:
    if not pattern:
        return ""
    return f"(?: *(?:{pattern}|{MISSING}) *)?" if padded else f"(?:{pattern})?"


class BlockReader:
    def __init__(self, delimiter: str, forms: Sequence[Form], first_name: str | None, keeps_rows: bool) -> None:
        """`first_name` begins a header that may come again."""
        self._delimiter, self._first_name, self._keeps_rows = delimiter, first_name, keeps_rows
        self._names = [f"c{at}" for at in range(len(forms))]
        self._conversion = csv.ConvertOptions(
            column_types=dict.fromkeys(self._names, pa.string()), null_values=[""], strings_can_be_null=True
        )
        self._alike: dict[Form, list[int]] = {}
        for at, form in enumerate(forms):
            self._alike.setdefault(form, []).append(at)

    def read(self, block: bytes) -> ParsedBlock:
        table = self._parse(block)
        columns, length = table.columns, len(table)
        if self._first_name is not None and _holds(whole(columns[0]), self._first_name):
            raise NotPlainError
        wider: set[int] = set()
        worst, is_filled = Fit.NARROWEST, np.zeros(length, bool)
        for form, places in self._alike.items():
            cells = pa.concat_arrays([chunk for at in places for chunk in columns[at].chunks])
            if form.pattern is None:
                fit, cells = _tidied(cells)
            else:
                fit, is_narrowest = _fit(cells, form.pattern, form.narrowest or form.pattern)
                wider.update(() if is_narrowest else places)
            if (worst := max(worst, fit)) == Fit.IRREGULAR:
                return ParsedBlock(worst, wider, None)
            if self._keeps_rows:
                is_filled |= to_numpy(cells.is_valid()).reshape(-1, length).any(0) if cells.null_count else True
                cells = _converted(cells, form, fit) if form.pattern else cells
                for number, at in enumerate(places):
                    columns[at] = cells.slice(number * length, length)
        if not self._keeps_rows:
            return ParsedBlock(worst, wider, None)
        rows = pa.Table.from_arrays(columns, self._names)
        return ParsedBlock(worst, wider, rows if is_filled.all() else rows.filter(from_numpy(is_filled)))

    def _parse(self, block: bytes) -> pa.Table:
        """Parsers agree only on quotes that are as RFC 4180 has them."""
        mark, has_quotes = self._delimiter, b'"' in block
        well_quoted = f'(?:(?:[^"{mark}\\n]*|"(?:[^"]|"")*")[{mark}\\n])*'
        if block.startswith(BOM_UTF8) or (has_quotes and not _matches(_as_array(block), well_quoted)):
            raise NotPlainError
        try:
            table = csv.read_csv(
                pa.BufferReader(block),
                csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=self._names),
                csv.ParseOptions(delimiter=mark, newlines_in_values=has_quotes),
                self._conversion,
            )
        except pa.ArrowInvalid:
            raise NotPlainError from None
        if not len(table):
            raise NotPlainError
        return table


def _as_array(block: bytes) -> pa.Array:
    offsets = np.array([0, len(block)], np.int32)
    return pa.Array.from_buffers(pa.binary(), 1, [None, pa.py_buffer(offsets), pa.py_buffer(block)])


def _matches(text: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, f"^(?:{pattern})$")[0].as_py())


def _holds(cells: pa.Array, text: str) -> bool:
    cells = _tidied(cells)[1]
    return bool(pc.any(pc.equal(cells, from_texts([text])[0])).as_py() if text else cells.null_count)


def _tidied(cells: pa.Array) -> tuple[Fit, pa.Array]:
    trimmed = pc.utf8_trim(cells, BLANKS)
    if trimmed.equals(cells):
        return Fit.NARROWEST, cells
    return Fit.PADDED, pc.if_else(pc.binary_length(trimmed).cast(pa.bool_()), trimmed, _NO_TEXT)


def _fit(cells: pa.Array, pattern: str, narrowest: str) -> tuple[Fit, bool]:
    """Also whether the values match the narrowest pattern. One match over joined text is faster than one a cell."""
    values = cells.drop_null() if cells.null_count else cells
    if not len(values):
        return Fit.NARROWEST, True
    joined = pc.binary_join(list_array(np.array([0, len(values)]), values), _SEPARATOR)
    for padded in (False, True):
        for one in dict.fromkeys((narrowest, pattern)):
            field = field_pattern(one, padded)
            if _matches(joined, rf"{field}(?:\x00{field})*"):
                return Fit.PADDED if padded else Fit.NARROWEST if one == narrowest else Fit.TIDY, one == narrowest
    return Fit.IRREGULAR, False


def _converted(cells: pa.Array, form: Form, fit: Fit) -> pa.Array:
    if fit == Fit.PADDED:
        cells = pc.ascii_trim(cells, " ")
    if form.arrow_type is None or not form.spelling:
        return cells
    if fit == Fit.PADDED:
        cells = pc.if_else(pc.match_substring_regex(cells, f"^(?:{MISSING})$"), _NO_TEXT, cells)
    if form.spelling.choice == ",":
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return cells.cast(form.arrow_type)
    except pa.ArrowInvalid:  # As for a plus before a whole number.
        raise NotPlainError from None
