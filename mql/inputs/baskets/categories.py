"""The `column=value` items of a wide source, from Arrow columns. Only a column's distinct values are ever spelt."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.data.arrow import dictionary_encoded, from_numpy, from_texts, to_numpy
from mql.data.rows import Rows
from mql.data.texts import concatenated
from mql.data.types import Column, SqlType
from mql.inputs.baskets.items import text_of
from mql.inputs.binning import MOST_UNBINNED, equal_frequency, range_labels
from mql.inputs.profiles import Profile, distinct_numbers, profile_of_numbers, profile_of_texts
from mql.inputs.source import Field
from mql.kernels.job import Array

# What was found of a column with no more values is kept for its items, and a byte holds each row's code.
_FEW_VALUES = 127


class Coded(NamedTuple):
    # Each row's place among the labels, or -1 for no item.
    codes: Array
    labels: pa.Array


class Cut(NamedTuple):
    """Ranges of a column's numbers."""

    # The least number of each range but the first, as DuckDB writes it.
    bounds: Sequence[str]
    labels: Sequence[str]


class _Ranges(NamedTuple):
    """Of a column's distinct numbers. With few of those, each is a range."""

    starts: list[int]
    size: int
    # The least number of each range, and then the greatest of all.
    edges: Array


class Categories:
    """Columns are named by their places. Their types must be `comparable_in_arrow`, and they must have rows."""

    def __init__(self, context: Context, rows: Rows, fields: Sequence[Field]) -> None:
        self._context, self._table, self._fields = context, rows.table, fields
        self._texts, self._numbers = dict[int, Coded](), dict[int, tuple[Array, Array]]()

    def profile(self, at: int) -> Profile:
        field, column = self._fields[at], self._column(at)
        if field.type.is_text:
            codes, texts = _encoded(column)
            if len(texts) <= _FEW_VALUES:
                self._texts[at] = Coded(codes.astype(np.int8), texts)
            return profile_of_texts(field, len(column), len(column) - column.null_count, texts)
        values, counts = distinct_numbers(column)
        if len(values) <= _FEW_VALUES:
            self._numbers[at] = values, counts
        return profile_of_numbers(field, len(column), values, counts)

    def marks(self, at: int) -> Coded:
        """For a one-hot column of text, which holds a mark, or 0 and 1."""
        codes, texts = self._coded_texts(at)
        places = [-1 if text == "0" else 0 for text in texts.to_pylist()]
        return Coded(
            np.array([*places, -1], np.int8)[codes], from_texts([self._fields[at].name] if 0 in places else [])
        )

    def pairs(self, places: Sequence[int], bins: int, cuts: Mapping[str, Cut]) -> Iterator[Coded]:
        """`cuts` has, by their aliases, the columns whose ranges were chosen over more rows than these."""
        numeric = (at for at in places if not (self._fields[at].type.is_text or self._fields[at].alias in cuts))
        ranges = {at: found for at in numeric if (found := self._ranges(at, bins))}
        spelt = self._spelt(ranges)
        for at in places:
            name, kind, alias = self._fields[at]
            if kind.is_text:
                codes, texts = self._coded_texts(at)
                yield Coded(codes, concatenated(f"{name}=", texts.cast(pa.large_string())).cast(pa.string()))
            elif at in ranges:
                starts, size, edges = ranges[at]
                text_at = dict(zip([*starts, size - 1], spelt[at], strict=True))
                yield self._in_ranges(at, edges[1:-1], range_labels(starts, size, text_at.__getitem__))
            elif cut := cuts.get(alias):
                yield self._in_ranges(at, to_numpy(from_texts(cut.bounds).cast(self._column(at).type)), cut.labels)

    def _in_ranges(self, at: int, bounds: Array, labels: Sequence[str]) -> Coded:
        column, is_float = self._column(at), bounds.dtype.kind == "f"
        numbers = to_numpy(column, np.nan if is_float else 0)
        codes = np.searchsorted(bounds, numbers, "right")
        if is_float:
            codes[np.isnan(numbers)] = -1
        elif column.null_count:
            codes[to_numpy(column.is_null())] = -1
        return Coded(codes, from_texts([f"{self._fields[at].name}={label}" for label in labels]))

    def _column(self, at: int) -> pa.ChunkedArray:
        self._context.database.stop.check_cancelled()
        return self._table.column(at)

    def _coded_texts(self, at: int) -> Coded:
        column = self._column(at)
        return self._texts.pop(at, None) or _encoded(column)

    def _ranges(self, at: int, bins: int) -> _Ranges | None:
        values, counts = self._numbers.pop(at) if at in self._numbers else distinct_numbers(self._column(at))
        starts = list(range(len(values))) if len(values) <= MOST_UNBINNED else equal_frequency(counts, bins)
        return _Ranges(starts, len(values), values[[*starts, -1]]) if starts else None

    def _spelt(self, ranges: dict[int, _Ranges]) -> dict[int, list[str]]:
        """The edges as DuckDB writes them, which takes one query for all the columns of a floating type."""
        spelt, floats = dict[int, list[str]](), defaultdict[SqlType, list[int]](list)
        for at, (_, _, edges) in ranges.items():
            if (kind := self._fields[at].type).is_float:
                floats[kind].append(at)
            else:
                spelt[at] = [str(edge).lower() for edge in edges.tolist()]
        for kind, places in floats.items():
            numbers = from_numpy(np.concatenate([ranges[at].edges for at in places]))
            with self._context.workspace.inner() as scratch:
                view = scratch.view(Rows.of([Column("edge", kind)], [numbers]))
                texts = iter(scratch.database.fetch(f"SELECT {text_of('edge', is_float=True)} FROM ({view})"))
            spelt |= {at: [next(texts)[0] for _ in ranges[at].edges] for at in places}
        return spelt


def _encoded(texts: pa.ChunkedArray) -> Coded:
    """An ENUM comes with a dictionary, but that may list values that no row has."""
    codes, values = dictionary_encoded(texts.cast(pa.string()) if pa.types.is_dictionary(texts.type) else texts)
    return Coded(codes, values)
