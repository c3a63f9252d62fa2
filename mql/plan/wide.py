"""A basket a row, with an item for each column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_texts, to_numpy, whole
from mql.data.database import Database
from mql.data.query import literal
from mql.data.types import VARCHAR
from mql.errors import Error
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array
from mql.plan.binning import MOST_UNBINNED, equal_frequency
from mql.plan.context import Context
from mql.plan.items import Vocabulary
from mql.plan.profiles import profile
from mql.plan.source import Field
from mql.wording import listing


def text_of(value: str, is_float: bool) -> str:
    """SQL for a value as the text in `column=value`. NaN is no item."""
    if is_float:
        return rf"regexp_replace(CAST(nullif({value}, 'nan') + 0 AS VARCHAR), '\.0$', '')"
    return f"CAST({value} AS VARCHAR)"


def read_wide(
    context: Context, table: str, fields: Sequence[Field], explicit: bool, bins: int
) -> tuple[Baskets, Vocabulary]:
    profiles = profile(context.database, table, fields)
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

    labels: list[pa.Array] = []
    codes = np.empty((profiles[0].rows, len(profiles)), np.int32)
    context.job.check_memory(2 * codes.nbytes, "mine fewer rows or columns")
    offset = 0
    for at, one in enumerate(profiles):
        if one_hot:
            own = _texts(
                context.database, f"SELECT if({one.field.alias}::BOOLEAN, {literal(one.field.name)}, NULL) FROM {table}"
            )
        elif one.field.type.is_number and one.distinct > MOST_UNBINNED:
            own = _ranges(context.database, table, one.field, bins)
        else:
            value = text_of(one.field.alias, one.field.type.is_float)
            own = _texts(context.database, f"SELECT {literal(one.field.name + '=')} || {value} FROM {table}")
        codes[:, at] = np.where(own[0] < 0, -1, own[0] + offset)
        labels.append(own[1])
        offset += len(own[1])

    every = pa.concat_arrays(labels)
    values = pc.unique(every)
    values = values.take(pc.sort_indices(values))
    places = np.append(to_numpy(pc.index_in(every, value_set=values)), np.int32(-1))
    starts = np.arange(len(codes) + 1) * len(profiles)
    return Baskets.of(starts, places[codes.ravel()]), Vocabulary(VARCHAR, values, values)


def _texts(database: Database, query: str) -> tuple[Array, pa.Array]:
    """Each row's place among the labels, or -1; and the labels."""
    encoded = pc.dictionary_encode(whole(database.run(query).table.column(0)))
    return to_numpy(encoded.indices, -1), encoded.dictionary


def _ranges(database: Database, table: str, field: Field, bins: int) -> tuple[Array, pa.Array]:
    value = f"nullif({field.alias}, 'nan')" if field.type.is_float else field.alias
    ranked = (
        f"SELECT rowid AS place, {value} AS value, "
        f"if({value} IS NULL, 0, dense_rank() OVER (ORDER BY {value} ASC NULLS LAST)) - 1 AS rank FROM {table}"
    )
    ranks = to_numpy(database.run(f"SELECT rank FROM ({ranked}) ORDER BY place ASC").table.column(0))
    counts = np.bincount(ranks[ranks >= 0])
    starts = equal_frequency(counts, bins)
    edges = ", ".join(map(str, [*starts, len(counts) - 1]))
    text = text_of("value", field.type.is_float)
    texts = dict(database.fetch(f"SELECT DISTINCT rank, {text} FROM ({ranked}) WHERE rank IN ({edges})"))
    labels = []
    for start, end in zip(starts, [*starts[1:], len(counts)], strict=True):
        last = end == len(counts)
        span = texts[start] if end - start == 1 else f"[{texts[start]}, {texts[end - last]}{']' if last else ')'}"
        labels.append(f"{field.name}={span}")
    return np.searchsorted(starts, ranks, side="right") - 1, from_texts(labels)
