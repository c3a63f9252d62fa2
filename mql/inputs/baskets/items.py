"""Items as small whole numbers that sort as the items do, and back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.context import Context
from mql.data.arrow import dictionary_encoded, from_numpy, list_array, to_numpy, whole
from mql.data.types import VARCHAR, SqlType
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array, Job
from mql.wording import counted, did_you_mean

# Arrow's text columns hold under 2 GiB each, so results are decoded in parts.
_BYTES_AT_ONCE = 1 << 22


def item_type(source_type: SqlType) -> SqlType:
    # An enum would sort in its own order, and pandas makes one of any categorical column.
    return VARCHAR if source_type.id in ("enum", "null") else source_type


def text_of(value: str, is_float: bool) -> str:
    """SQL for a value as the text in `column=value`. NaN is no item."""
    if is_float:
        return rf"regexp_replace(CAST(nullif({value}, 'nan') + 0 AS VARCHAR), '\.0$', '')"
    return f"CAST({value} AS VARCHAR)"


def select_items(lists: str, kind: SqlType) -> str:
    """A select list for `encode`. Unless Arrow sorts the type as DuckDB does, sort keys come beside the items."""
    lists = f"CAST({lists} AS {kind.list_of().sql})"
    if kind.is_small_integer or kind.id == "varchar":
        return lists
    if kind.is_float:  # Adding zero turns -0.0 into 0.0.
        lists = f"[nullif(item, 'nan') + 0 FOR item IN {lists}]"
    return f"{lists}, [if(item IS NULL, NULL, create_sort_key(item, 'ASC NULLS LAST')) FOR item IN {lists}]"


def as_items(lists: str, given: SqlType, wanted: SqlType) -> str:
    """`select_items` for lists of the given type, which a hierarchy or a model may not share."""
    if given.is_float and wanted.is_text:  # In pandas, one missing value turns whole numbers into floats.
        lists = f"[{text_of('item', is_float=True)} FOR item IN {lists}]"
    elif given.is_number and wanted.is_number and not wanted.is_float and given.sql != wanted.sql:
        # A cast would round 1.6, and take it for the item 2.
        lists = f"[if(TRY_CAST(item AS {wanted.sql}) = item, item, NULL) FOR item IN {lists}]"
    return select_items(lists, wanted)


@dataclass(frozen=True)
class ItemVocabulary:
    """The items in order; an item's code is its place. It may list items that no basket holds."""

    type: SqlType
    values: pa.Array
    keys: pa.Array

    def __len__(self) -> int:
        return len(self.values)

    def union(self, other: "ItemVocabulary") -> "ItemVocabulary":
        new = pc.invert(pc.is_in(other.keys, value_set=self.keys))
        keys = pa.concat_arrays([self.keys, other.keys.filter(new)])
        values, order = pa.concat_arrays([self.values, other.values.filter(new)]), pc.sort_indices(keys)
        return ItemVocabulary(self.type, values.take(order), keys.take(order))

    def codes_of(self, items: pa.Table) -> list[int]:
        """The codes of a list from `select_items`, with -1 for an unknown item."""
        return list(map(int, to_numpy(pc.index_in(pc.list_flatten(items.columns[-1]), value_set=self.keys), -1)))

    def recoding(self, keys: pa.Array) -> Array:
        """For the codes of a vocabulary with these keys, the codes here, or -1. The extra last entry serves -1."""
        return np.append(to_numpy(pc.index_in(keys, value_set=self.keys), -1), np.int32(-1))

    def unknown_in(self, items: pa.Table) -> str:
        """A note on the first of these items, from `select_items`, that no basket holds. Empty if all are known."""
        codes = self.codes_of(items)
        if -1 not in codes:
            return ""
        item = str(pc.list_flatten(items.columns[0])[codes.index(-1)].as_py())
        known = self.values[:20_000].to_pylist() if self.type.is_text else []
        return f"no basket holds {item}" + (f"; {hint}" if (hint := did_you_mean(item, known, "")) else "")

    def show(self, codes: Any) -> str:
        return "{" + ", ".join(str(self.values[int(code)].as_py()) for code in sorted(codes)) + "}"

    @cached_property
    def labels(self) -> Array:
        """What kernels should write for each item. An INTEGER is written as itself, and needs no decoding."""
        return to_numpy(self.values) if self.values.type == pa.int32() else np.arange(len(self), dtype=np.int32)

    def itemsets(self, *sides: pa.Array) -> Baskets:
        """Lists of labels as sets of codes, with each row's sides joined."""

        def codes(lists: pa.Array) -> Baskets:
            offsets = to_numpy(lists.offsets)
            return Baskets.of(offsets - offsets[0], np.searchsorted(self.labels, to_numpy(lists.flatten())))

        return reduce(Baskets.joined, map(codes, sides))

    def decode(self, job: Job, lists: pa.Array) -> pa.Array | pa.ChunkedArray:
        """Lists of labels, or lists of such lists, with items for the labels."""
        if self.values.type == pa.int32():
            return lists
        offsets = to_numpy(lists.offsets)
        if pa.types.is_list(lists.type.value_type):
            offsets = to_numpy(lists.values.offsets)[offsets]
        item_size = self.values.nbytes / max(len(self), 1)
        job.check_memory(item_size * offsets[-1])
        marks = np.arange(0, offsets[-1], max(1, int(_BYTES_AT_ONCE / (item_size + 1))), dtype=offsets.dtype)
        cuts = sorted({0, *np.searchsorted(offsets, marks).tolist()})
        parts = [lists[start:end] for start, end in pairwise([*cuts, len(lists)])]
        return pa.chunked_array(job.map("naming items", self._named, parts))

    def _named(self, labels: pa.Array) -> pa.Array:
        if not pa.types.is_list(labels.type):
            return pc.take(self.values, labels, boundscheck=False)
        offsets = to_numpy(labels.offsets)
        return list_array(offsets - offsets[0], self._named(labels.flatten()))


def encode(lists: pa.Table, kind: SqlType) -> tuple[Array, Array, ItemVocabulary]:
    """Lists from `select_items` as their starts, their items' codes (-1 for NULL), and the vocabulary."""
    starts = np.zeros(lists.num_rows + 1, np.int64)
    np.cumsum(to_numpy(pc.list_value_length(lists.columns[0])), out=starts[1:])
    keys = pc.list_flatten(lists.columns[-1])
    if kind.is_small_integer:
        least, most = pc.min_max(keys).as_py().values()
        if least is not None and least >= 0 and most < 1024 + len(keys) // 8:  # They can be their own codes.
            values = from_numpy(np.arange(most + 1)).cast(keys.type)
            return starts, to_numpy(keys.cast(pa.int32()), -1), ItemVocabulary(kind, values, values)

    seen, distinct = dictionary_encoded(keys)
    order = to_numpy(pc.sort_indices(distinct))
    places = np.full(len(order) + 1, -1, np.int32)
    places[order] = np.arange(len(order))
    codes = places[seen]
    sorted_keys = values = distinct.take(from_numpy(order))
    if lists.num_columns > 1:
        seen_at = np.zeros(len(order) + 1, np.int64)
        seen_at[codes] = np.arange(len(codes))
        values = whole(pc.list_flatten(lists.columns[0]).take(from_numpy(seen_at[:-1])))
    return starts, codes, ItemVocabulary(kind, values, sorted_keys)


def note_look_alikes(context: Context, vocabulary: ItemVocabulary) -> None:
    texts = vocabulary.values.cast(pa.large_string())  # Arrow reserves half as much again for a change of case.
    job, step = context.job, max(1, _BYTES_AT_ONCE * len(texts) // max(texts.nbytes, 1))
    parts = [texts[start : start + step] for start in range(0, len(texts), step)]

    def note(fold: Callable[[pa.Array], pa.Array], how: str, remedy: str = "") -> None:
        folded = pa.chunked_array(job.map("comparing items", fold, parts), pa.large_string())
        groups = job.run("comparing items", lambda: dictionary_encoded(folded)[0])
        if len(clashing := np.flatnonzero(np.bincount(groups) > 1)):
            example = " and ".join(repr(texts[int(at)].as_py()) for at in np.flatnonzero(groups == clashing[0])[:2])
            more = f" (and {counted(len(clashing) - 1, 'more such set')})" if len(clashing) > 1 else ""
            context.note(f"{example} differ only in {how}, and count as two items{more}{remedy}")

    # A no-break space, or an accent as a character of its own, cannot be seen on a screen.
    note(lambda part: pc.utf8_trim_whitespace(pc.utf8_normalize(part, "NFKC")), "blanks or unseen marks")
    note(pc.utf8_lower, "letter case", "; OF lower(...) merges them")
