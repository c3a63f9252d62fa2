"""The conditions of many rules, or of the nodes of many trees, as arrays. Their SQL is made without a call for each."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, from_texts, list_array, too_large
from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array
from mql.kernels.links import ranges
from mql.mining.supervised.conditions import list_test, number_literals, range_test, value_literal, with_null_test
from mql.mining.supervised.schema import Attribute, Schema

# It stands for a value in a term's SQL. Half a surrogate pair occurs in no valid text.
_HOLE = "\ud800"
# The shape of a range is a sum of these. That of a list is its length, up to 2.
_HAS_LOW, _HAS_HIGH, _IS_EMPTY = 1, 2, 4


class Conjunctions(NamedTuple):
    """Each has so many of the terms, which mean what `Range` and `Among` do."""

    sizes: Array
    attributes: Array
    # NaN where there is no lower bound. Both are NaN in a term of categories.
    lows: Array
    highs: Array
    with_missing: Array
    # Each term has so many of the categories, rising.
    category_counts: Array
    categories: Array

    def take(self, places: Array) -> "Conjunctions":
        sizes = self.sizes[places]
        terms = ranges(bounds_of(self.sizes)[places], sizes)
        counts = self.category_counts[terms]
        categories = self.categories[ranges(bounds_of(self.category_counts)[terms], counts)]
        attributes, lows, highs, with_missing = (column[terms] for column in self[1:5])
        return Conjunctions(sizes, attributes, lows, highs, with_missing, counts, categories)

    def sql(
        self, schema: Schema, codes: Mapping[int, Array] | None = None, sets: Array | None = None, negate: bool = True
    ) -> pa.Array:
        """As `conjunction_sql` writes them. Those of a stack come with its codes, and the set of each.

        Without `negate`, a term that is written with NOT IN already has the categories that it leaves out.
        """
        if not len(self.attributes):
            return from_texts(["true"] * len(self.sizes))
        try:
            return self._sql(schema, codes, sets, negate)
        except (pa.ArrowInvalid, pa.ArrowCapacityError):  # The offsets of some texts have overflowed.
            raise too_large() from None

    def _sql(self, schema: Schema, codes: Mapping[int, Array] | None, sets: Array | None, negate: bool) -> pa.Array:
        rules = np.arange(len(self.sizes)).repeat(self.sizes)
        # Terms of one shape differ only in the values that fill their holes, which are places among the texts.
        shapes, holes, texts = np.zeros(len(rules), np.int64), np.zeros((2, len(rules)), np.int64), [from_texts([""])]

        def fill(hole: int | Array, terms: Array, values: pa.Array) -> None:
            holes[hole, terms] = sum(map(len, texts)) + np.arange(len(terms))
            texts.append(values)

        is_empty = self.lows >= self.highs
        is_bounded = np.array([self.lows < self.highs, (self.highs < np.inf) & ~is_empty])
        shapes += _HAS_LOW * is_bounded[0] + _HAS_HIGH * is_bounded[1] + _IS_EMPTY * is_empty
        ends, terms = is_bounded.nonzero()
        bounds = np.where(ends, self.highs[terms], self.lows[terms])
        used = np.unique(self.attributes).tolist()
        kinds = np.array([one.kind if one.kind != "float" else "number" for one in schema.attributes])
        for kind in {kinds[at] for at in used if not schema.attributes[at].is_category}:
            own = np.flatnonzero((kinds == kind)[self.attributes[terms]])
            fill(ends[own] & is_bounded[0, terms[own]], terms[own], _bound_literals(kind, bounds[own]))
        for at in (at for at in used if schema.attributes[at].is_category):
            attribute, own = schema.attributes[at], np.flatnonzero(self.attributes == at)
            table = np.arange(len(attribute.categories or ()))[None] if codes is None else codes[at]
            counts, listed = self._listed(attribute, own, table, 0 * own if sets is None else sets[rules[own]], negate)
            shapes[own] = np.minimum(counts, 2)
            fill(0, own, pc.binary_join(list_array(bounds_of(counts), listed), _text(", ")))

        distinct, places = np.unique((self.attributes * 2 + self.with_missing) * 8 + shapes, return_inverse=True)
        frames = [_frame(schema.attributes[key // 16], bool(key & 8), key & 7) for key in distinct.tolist()]
        is_shown = np.array([frame != "true" for frame in frames])[places]
        parts = from_texts([part for frame in frames for part in [*frame.split(_HOLE), "", ""][:3]])
        # Each term is five pieces: the parts of its frame, with the two values between them.
        places = 3 * places[is_shown] + sum(map(len, texts))
        pieces = np.array([places, holes[0, is_shown], places + 1, holes[1, is_shown], places + 2]).T.ravel()
        pieces = pa.concat_arrays([*texts, parts]).take(from_numpy(pieces))
        shown = pc.binary_join(list_array(np.arange(0, len(pieces) + 1, 5), pieces), _text(""))
        sizes = np.bincount(rules[is_shown], minlength=len(self.sizes))
        joined = pc.binary_join(list_array(bounds_of(sizes), shown), _text(" AND "))
        return joined if sizes.all() else pc.if_else(from_numpy(sizes > 0), joined, _text("true"))

    def _listed(
        self, attribute: Attribute, terms: Array, codes: Array, sets: Array, negate: bool
    ) -> tuple[Array, pa.Array]:
        """How many categories each of an attribute's terms names, and their literals."""
        counts, owners = self.category_counts[terms], np.arange(len(terms))
        members = self.categories[ranges(bounds_of(self.category_counts)[terms], counts)]
        keys = owners.repeat(counts) * codes.shape[1] + members
        if negate and attribute.kind == "text" and (is_negated := self.with_missing[terms]).any():
            known = np.count_nonzero(codes >= 0, axis=1)[sets] * is_negated
            keys = np.setxor1d(keys, ranges(owners * codes.shape[1], known), assume_unique=True)
            counts = np.where(is_negated, known - counts, counts)
        owners, members = np.divmod(keys, max(codes.shape[1], 1))
        assert attribute.categories is not None
        texts = attribute.categories.take(from_numpy(codes[sets[owners], members])).cast(pa.string())
        if attribute.kind == "text":
            texts = pc.binary_join_element_wise(_text("'"), _text("'"), pc.replace_substring(texts, "'", "''"))
        return counts, texts


def _frame(attribute: Attribute, with_missing: bool, shape: int) -> str:
    """A term's SQL, with holes for its values."""
    if attribute.is_category:
        test = list_test(attribute.sql, _HOLE, shape, with_missing and attribute.kind == "text")
    else:
        low, high = (_HOLE if shape & end else None for end in (_HAS_LOW, _HAS_HIGH))
        test = "false" if shape & _IS_EMPTY else range_test(attribute.sql, low, high)
    return with_null_test(attribute.sql, test, with_missing)


def _bound_literals(kind: str, bounds: Array) -> pa.Array:
    # By their bits, so that 0 and -0 each keep their spelling.
    bits, places = np.unique(bounds.view(np.int64), return_inverse=True)
    distinct = bits.view(np.float64)
    if kind == "number":
        return number_literals(distinct).take(from_numpy(places))
    return from_texts([value_literal(kind, bound) for bound in distinct.tolist()]).take(from_numpy(places))


def _text(text: str) -> pa.Scalar:
    """pyarrow's own converter would import pandas."""
    return from_texts([text])[0]
