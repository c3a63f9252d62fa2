"""A network's variables: their names and values, and how a column's contents become codes."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, from_texts, places_among, to_numpy
from mql.errors import Error, Span
from mql.inputs.binning import MOST_UNBINNED, equal_frequency, range_labels
from mql.inputs.profiles import distinct_numbers
from mql.kernels.job import Array
from mql.kernels.networks.model import MOST_VARIABLES, Structure, cycle_in
from mql.wording import did_you_mean, listing

TEXT, NUMBER, RANGE = "text", "number", "range"
UNKNOWN = -1


class Variable(NamedTuple):
    name: str
    # None stands for NULL, and comes last.
    values: Sequence[str | None]
    kind: str = TEXT
    # Each value as a number, or the start of each range.
    numbers: Sequence[float] = ()

    @staticmethod
    def of(name: str, column: pa.ChunkedArray, bins: int) -> "Variable":
        """From a column of text or of doubles."""
        null = [None] if column.null_count else []
        if not pa.types.is_floating(column.type):
            return Variable(name, [*sorted(pc.unique(column).drop_null().to_pylist()), *null])
        numbers, counts = distinct_numbers(column)
        if len(numbers) <= MOST_UNBINNED:
            return Variable(name, [*map(_text, numbers), *null], NUMBER, numbers.tolist())
        starts = equal_frequency(counts, bins)
        labels = range_labels(starts, len(numbers), lambda at: _text(numbers[at]))
        return Variable(name, [*labels, *null], RANGE, numbers[starts].tolist())

    def codes(self, column: pa.Array | pa.ChunkedArray) -> Array:
        """UNKNOWN for what is none of the values. The outer ranges take the numbers beyond them."""
        if self.kind == RANGE:
            codes = np.searchsorted(self.numbers[1:], to_numpy(column), side="right")
        else:
            texts = [value for value in self.values if value is not None]
            known = from_texts(texts) if self.kind == TEXT else from_numpy(np.array(self.numbers, float))
            codes = places_among(column, known)
        null = len(self.values) - 1 if None in self.values else UNKNOWN
        return np.where(to_numpy(column.is_valid()), codes, null)

    def code(self, value: str | None, span: Span) -> int:
        """The code of a value that the user wrote."""
        if (found := _place(value, self.values)) is not None:
            return found
        if value is not None and self.kind != TEXT:
            with suppress(ValueError):
                number = float({"false": "0", "true": "1"}.get(value, value)) + 0.0
                if not math.isnan(number) and (code := self.codes(from_numpy(np.array([number])))[0]) != UNKNOWN:
                    return int(code)
        known = listing(("NULL" if one is None else one for one in self.values), most=40)
        raise Error(
            f"{self.name} has no value {'NULL' if value is None else value}",
            f"its values are {known}",
            span,
            code="unknown_name",
        )


def coded_by_partition(column: pa.ChunkedArray, bounds: Array, bins: int) -> tuple[Array, Array]:
    """The codes that each partition's own `Variable` would give its rows, and how many values each of those has."""
    from mql.kernels.networks.coding import codes_of_each

    if pa.types.is_floating(column.type):
        return codes_of_each(to_numpy(column, math.nan), bounds, bins, MOST_UNBINNED)
    values = pc.unique(column).drop_null()
    ranks = pc.index_in(column, value_set=values.take(pc.sort_indices(values)))
    return codes_of_each(to_numpy(ranks.cast(pa.float64()), math.nan), bounds, bins, len(values))


def place_of(name: str, names: Sequence[str], span: Span) -> int:
    if (found := _place(name, names)) is None:
        hint = did_you_mean(name, names, f"the variables are {listing(names, most=40)}")
        raise Error(f"the network has no variable {name}", hint, span, code="unknown_name")
    return found


def check_count(variables: int, hint: str) -> None:
    if variables > MOST_VARIABLES:
        raise Error(
            f"a network takes at most {MOST_VARIABLES} variables, and there are {variables:,}", hint, code="limit"
        )


def check_acyclic(parents: Structure, names: Sequence[str], span: Span | None = None) -> None:
    if cycle := cycle_in(parents):
        path = " -> ".join(names[variable] for variable in cycle)
        raise Error(f"the edges form a cycle: {path}", "leave one of them out, or turn it round", span)


def _place(text: str | None, among: Sequence[str | None]) -> int | None:
    """Letter case counts only where it tells two apart."""
    if text in among:
        return among.index(text)
    alike = [at for at, other in enumerate(among) if text and other and other.lower() == text.lower()]
    return alike[0] if len(alike) == 1 else None


def _text(number: float) -> str:
    return repr(float(number)).removesuffix(".0")
