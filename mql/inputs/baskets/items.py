"""Items as small whole numbers that sort as the items do, and back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.context import Context
from mql.data.arrow import (
    dictionary_encoded,
    from_numpy,
    list_array,
    places_among,
    text_buffers,
    texts_from_buffers,
    to_numpy,
    whole,
)
from mql.data.types import VARCHAR, SqlType
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array, Job
from mql.wording import counted, did_you_mean

# Arrow's text columns hold under 2 GiB each, so results are decoded in parts.
_BYTES_AT_ONCE = 1 << 22
# Fewer items are not worth threads and kernels.
FEW_ITEMS = 1 << 15

Outcome = TypeVar("Outcome")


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
        return list(map(int, places_among(pc.list_flatten(items.columns[-1]), self.keys)))

    def recoding(self, keys: pa.Array) -> Array:
        """For the codes of a vocabulary with these keys, the codes here, or -1. The extra last entry serves -1."""
        return np.append(places_among(keys, self.keys), np.int32(-1))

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
        """What kernels should write for each item. A whole number that fits is written as itself."""
        return to_numpy(self.values).astype(np.int32) if self._are_own_labels else np.arange(len(self), dtype=np.int32)

    @cached_property
    def _are_own_labels(self) -> bool:
        ends = to_numpy(self.values)[[0, -1]].tolist() if self.type.is_small_integer and len(self) else [math.inf]
        return self.values.type == pa.int32() or all(abs(end) < 2**31 for end in ends)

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
        return pa.chunked_array(_on_threads_if_many(job, "naming items", self._named, parts, offsets[-1]))

    def _named(self, labels: pa.Array) -> pa.Array:
        if pa.types.is_list(labels.type):
            offsets = to_numpy(labels.offsets)
            return list_array(offsets - offsets[0], self._named(labels.flatten()))
        if self._are_own_labels:
            return labels.cast(self.values.type, safe=False)
        if pa.types.is_string(self.values.type) and len(labels) > FEW_ITEMS:
            from mql.kernels.texts import take_texts

            return texts_from_buffers(*take_texts(*self._padded_texts, to_numpy(labels)))
        return pc.take(self.values, labels, boundscheck=False)

    @cached_property
    def _padded_texts(self) -> tuple[Array, Array]:
        offsets, characters = text_buffers(self.values)
        return offsets, np.append(characters[: offsets[-1]], np.zeros(8, np.uint8))


def encode(job: Job, lists: pa.Table, kind: SqlType) -> tuple[Array, Array, ItemVocabulary]:
    """Lists from `select_items` as their starts, their items' codes (-1 for NULL), and the vocabulary."""
    starts = np.zeros(lists.num_rows + 1, np.int64)
    np.cumsum(to_numpy(pc.list_value_length(lists.columns[0])), out=starts[1:])
    keys = pc.list_flatten(lists.columns[-1])
    step = max(FEW_ITEMS, -(-len(keys) // job.threads))
    pieces = [chunk[start : start + step] for chunk in keys.chunks for start in range(0, len(chunk), step)]

    def each(work: Callable[..., Outcome], *arguments: Sequence[Any]) -> list[Outcome]:
        tasks = list(zip(*arguments, strict=True))
        return _on_threads_if_many(job, "coding items", lambda task: work(*task), tasks, len(keys))

    codes = np.empty(len(keys), np.int32)
    outs = np.split(codes, np.cumsum([len(piece) for piece in pieces], dtype=np.int64))[:-1]
    if kind.is_small_integer and keys.null_count < len(keys):
        ends = [end for pair in each(pc.min_max, pieces) for end in pair.as_py().values() if end is not None]
        if min(ends) >= 0 and max(ends) < 1024 + len(keys) // 8:  # They can be their own codes.
            if keys.type == pa.int32() and keys.num_chunks == 1:
                codes = to_numpy(keys, -1)
            else:
                each(_copy_numbers, pieces, outs)
            values = from_numpy(np.arange(max(ends) + 1)).cast(keys.type)
            return starts, codes, ItemVocabulary(kind, values, values)

    seen = each(_dictionary_encoded, pieces)
    places, distinct = dictionary_encoded(pa.chunked_array([own for _, own in seen], keys.type))
    order = to_numpy(pc.sort_indices(distinct))
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    recodings = np.split(ranks[places], np.cumsum([len(own) for _, own in seen], dtype=np.int64))[:-1]
    each(_recode, recodings, [own for own, _ in seen], outs)
    sorted_keys = values = distinct.take(from_numpy(order))
    if lists.num_columns > 1:
        seen_at = np.zeros(len(order) + 1, np.int64)
        seen_at[codes] = np.arange(len(codes))
        values = whole(pc.list_flatten(lists.columns[0]).take(from_numpy(seen_at[:-1])))
    return starts, codes, ItemVocabulary(kind, values, sorted_keys)


def _on_threads_if_many(
    job: Job, stage: str, work: Callable[[Any], Outcome], tasks: Sequence[Any], items: int
) -> list[Outcome]:
    return job.map(stage, work, tasks) if items >= FEW_ITEMS else list(map(work, tasks))


def _copy_numbers(numbers: pa.Array, out: Array) -> None:
    np.copyto(out, to_numpy(numbers.cast(pa.int32()), -1) if numbers.null_count else to_numpy(numbers), "unsafe")


def _recode(recoding: Array, codes: Array, out: Array) -> None:
    np.take(np.append(recoding, np.int32(-1)), codes, out=out, mode="wrap")


def _dictionary_encoded(keys: pa.Array) -> tuple[Array, pa.Array]:
    if pa.types.is_string(keys.type) and len(keys) >= FEW_ITEMS and not keys.null_count:
        from mql.kernels.texts import encode_texts

        if coded := encode_texts(*text_buffers(keys)):
            return coded[0], keys.take(from_numpy(coded[1]))
    return dictionary_encoded(keys)


def note_look_alikes(context: Context, vocabulary: ItemVocabulary) -> None:
    texts = vocabulary.values.cast(pa.large_string())  # Arrow reserves half as much again for a change of case.
    job, step = context.job, max(1, _BYTES_AT_ONCE * len(texts) // max(texts.nbytes, 1))
    parts = [texts[start : start + step] for start in range(0, len(texts), step)]

    def groups_by(fold: Callable[[pa.Array], pa.Array]) -> Array:
        if len(parts) == 1:
            return dictionary_encoded(fold(texts))[0]
        folded = pa.chunked_array(job.map("comparing items", fold, parts), pa.large_string())
        return job.run("comparing items", lambda: dictionary_encoded(folded)[0])

    def note(fold: Callable[[pa.Array], pa.Array], how: str, remedy: str = "") -> None:
        groups = groups_by(fold)
        if len(clashing := np.flatnonzero(np.bincount(groups) > 1)):
            example = " and ".join(repr(texts[int(at)].as_py()) for at in np.flatnonzero(groups == clashing[0])[:2])
            more = f" (and {counted(len(clashing) - 1, 'more such set')})" if len(clashing) > 1 else ""
            context.warn(f"{example} differ only in {how}, and count as two items{more}{remedy}")

    # A no-break space, or an accent as a character of its own, cannot be seen on a screen.
    note(lambda part: pc.utf8_trim_whitespace(pc.utf8_normalize(part, "NFKC")), "blanks or unseen marks")
    note(pc.utf8_lower, "letter case", "; OF lower(...) merges them")
