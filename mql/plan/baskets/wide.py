"""A basket a row, with an item for each column."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import dictionary_encoded, to_numpy
from mql.data.query import Piece, literal
from mql.data.types import VARCHAR
from mql.errors import Error
from mql.kernels.itemsets.model import Baskets
from mql.plan.baskets.items import Vocabulary, text_of
from mql.plan.binning import MOST_UNBINNED, equal_frequency, range_labels
from mql.plan.context import Context
from mql.plan.profiles import Profile, profile
from mql.plan.source import Field
from mql.wording import listing

_CELLS_AT_ONCE = 1 << 18


def wide_items(context: Context, rows: Piece, fields: Sequence[Field], explicit: bool, bins: int) -> list[str]:
    """For each column that counts, SQL for a row's item."""
    profiles = profile(context.database, rows, fields)
    if not explicit and (identifiers := [one.field.name for one in profiles if one.is_identifier]):
        profiles = [one for one in profiles if not one.is_identifier]
        context.note(f"left out as identifiers: {listing(identifiers)}")
        if not profiles:
            raise Error("every column looks like an identifier", "name the columns to mine with OF, or add GROUP BY")
    one_hot = all(one.is_truth for one in profiles)
    items = "the names of its true columns" if one_hot else "its column=value pairs"
    context.note(f"with no GROUP BY, the source is read as wide: each row is a basket of {items}")

    if (
        len(profiles) > 2
        and all(one.field.type.is_text for one in profiles)
        and 2 * profiles[-1].filled < profiles[-1].rows
    ):
        context.note("if each line of a file is a list of items, read it with LOAD BASKETS")

    def item(one: Profile) -> str:
        name, kind, alias = one.field
        if one_hot:
            return f"if({alias}::BOOLEAN, {literal(name)}, NULL)"
        if kind.is_number and one.distinct > MOST_UNBINNED:
            return _range(context, rows, one, bins)
        return f"{literal(name + '=')} || {text_of(alias, kind.is_float)}"

    return list(map(item, profiles))


def read_wide(context: Context, table: str, items: Sequence[str], size: int) -> tuple[Baskets, Vocabulary]:
    labels: list[pa.Array] = []
    context.job.check_memory(8 * size * len(items), "mine fewer rows or columns")
    codes, offset = np.empty((size, len(items)), np.int32), 0
    for at, column in enumerate(_columns(context, table, items, size)):
        own, texts = dictionary_encoded(column)
        codes[:, at] = np.where(own < 0, -1, own + offset)
        labels.append(texts)
        offset += len(texts)

    every = pa.concat_arrays(labels)
    values = pc.unique(every)
    values = values.take(pc.sort_indices(values))
    vocabulary = Vocabulary(VARCHAR, values, values)
    return Baskets.of(np.arange(size + 1) * len(items), vocabulary.recoding(every)[codes.ravel()]), vocabulary


def _columns(context: Context, table: str, items: Sequence[str], size: int) -> Iterator[pa.ChunkedArray]:
    """A few at a time: only those are held as text, and each query costs as much as the table is wide."""
    at_once = max(1, _CELLS_AT_ONCE // max(size, 1))
    for start in range(0, len(items), at_once):
        chosen = ", ".join(f"{item} AS item{at}" for at, item in enumerate(items[start : start + at_once]))
        yield from context.database.run(f"SELECT {chosen} FROM {table}").table.columns


def _range(context: Context, rows: Piece, one: Profile, bins: int) -> str:
    (name, kind, alias), database = one.field, context.database
    value = f"nullif({alias}, 'nan')" if kind.is_float else alias
    context.job.check_memory(24 * one.distinct, f"cut {name} into ranges yourself, in OF")
    with context.workspace.inner() as scratch:
        tallied = f" WHERE {value} IS NOT NULL GROUP BY {value} ORDER BY {value} ASC"
        table = scratch.table(f"SELECT {value} AS value, count(*) AS times FROM ", rows, tallied)
        ranked = f"(SELECT *, row_number() OVER (ORDER BY value ASC) - 1 AS rank FROM {table})"
        counts = to_numpy(database.run(f"SELECT times FROM {table} ORDER BY value ASC").table.column(0))
        starts = equal_frequency(counts, bins)
        edges = ", ".join(map(str, [*starts, len(counts) - 1]))
        texts = dict(
            database.fetch(f"SELECT rank, {text_of('value', kind.is_float)} FROM {ranked} WHERE rank IN ({edges})")
        )
    labels = [literal(f"{name}={label}") for label in range_labels(starts, len(counts), texts.__getitem__)]

    def choice(low: int, high: int) -> str:
        if high - low == 1:
            return labels[low]
        middle = (low + high) // 2
        bound = f"CAST({literal(texts[starts[middle]])} AS {kind.sql})"
        return f"if({alias} < {bound}, {choice(low, middle)}, {choice(middle, high)})"

    return f"if({value} IS NULL, NULL, {choice(0, len(labels))})"
