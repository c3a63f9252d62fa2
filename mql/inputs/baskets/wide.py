"""A wide source: each row is a basket, with an item for each column. New rows can be given the items of a model."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.context import Context
from mql.data.arrow import dictionary_encoded, to_numpy
from mql.data.pinning import Pinning
from mql.data.query import Piece, literal, quoted
from mql.data.types import VARCHAR, Column, SqlType
from mql.errors import Error
from mql.inputs.baskets.items import ItemVocabulary, text_of
from mql.inputs.binning import MOST_UNBINNED, RANGE_LABEL, equal_frequency, range_labels
from mql.inputs.profiles import Profile, is_identifier, is_mark, profile, row_numbers
from mql.inputs.source import Field, Source, is_star, named_beside_stars
from mql.kernels.itemsets.model import Baskets
from mql.syntax.tree import Sql
from mql.wording import listing

_CELLS_AT_ONCE = 1 << 18


def wide_items(source: Source, rows: Piece, fields: Sequence[Field], written: Sequence[Sql], bins: int) -> list[str]:
    """For each column that counts, SQL for a row's item. `written` is what OF says."""
    context, numbering = source.context, row_numbers(source)
    profiles = profile(context.database, rows, fields)
    identifiers = {
        one.field
        for one in profiles
        if is_identifier(Column(one.field.name, one.field.type), one.counts, one.field.name == numbering)
    }
    if not written or any(map(is_star, written)):
        named = named_beside_stars(written)
        if left_out := [field for field in fields if field in identifiers and field.name.lower() not in named]:
            profiles = [one for one in profiles if one.field not in left_out]
            context.note(f"left out as identifiers: {listing(field.name for field in left_out)}")
        if not profiles:
            raise Error("every column looks like an identifier", "name the columns to mine with OF, or add GROUP BY")

    judged = [one for one in profiles if one.counts.filled and one.field not in identifiers]
    presences = _presences(judged, may_be_quantities=not written)
    items = f"the names of its {presences}" if presences else "its column=value pairs"
    context.note(f"with no GROUP BY, the source is read as wide: each row is a basket of {items}")

    last = profiles[-1].counts
    all_text = all(one.field.type.is_text for one in profiles)
    if not presences and len(profiles) > 2 and all_text and 2 * last.filled < last.rows:
        context.note("if each line of a file is a list of items, read it with LOAD BASKETS")

    def item(one: Profile) -> str:
        name, kind, alias = one.field
        if not one.counts.filled:
            return "NULL::VARCHAR"
        if presences and one.field not in identifiers:
            return f"if({is_present(alias, kind)}, {literal(name)}, NULL)"
        if kind.is_number and one.counts.distinct > MOST_UNBINNED:
            return _range(context, rows, one, bins)
        return f"{literal(name + '=')} || {text_of(alias, kind.is_float)}"

    return list(map(item, profiles))


def is_present(value: str, kind: SqlType) -> str:
    """SQL for whether a cell of a one-hot source holds its column's item."""
    if kind.is_text:
        return f"({is_mark(value)} OR TRY_CAST({value} AS BOOLEAN))"
    return f"nullif({value}, 'nan') <> 0" if kind.is_float else f"TRY_CAST({value} AS BOOLEAN)"


def _presences(profiles: Sequence[Profile], may_be_quantities: bool) -> str | None:
    """If the source is one-hot, words for the columns whose names are a row's items."""
    if not profiles:
        return None
    if all(one.is_presence for one in profiles):
        return "marked columns" if any(one.field.type.is_text for one in profiles) else "true columns"
    zeros = [one.zeros for one in profiles if one.zeros is not None]
    if may_be_quantities and len(zeros) == len(profiles) and 2 * sum(zeros) > len(zeros) * profiles[0].counts.rows:
        return "columns above 0, since most cells are 0; OF * gives column=value pairs"
    return None


def read_wide(context: Context, table: str, items: Sequence[str], size: int) -> tuple[Baskets, ItemVocabulary]:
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
    vocabulary = ItemVocabulary(VARCHAR, values, values)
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
    context.job.check_memory(24 * one.counts.distinct, f"cut {name} into ranges yourself, in OF")
    with context.workspace.inner() as scratch:
        grouped = f" WHERE {value} IS NOT NULL GROUP BY {value} ORDER BY {value} ASC"
        table = scratch.table(f"SELECT {value} AS value, count(*) AS times FROM ", rows, grouped)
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


_NUMBER = re.compile(r"-?(\d+(\.\d+)?(e[-+]?\d+)?|inf)")
_DIGITS = {"false": "0", "true": "1"}


def wide_items_among(labels: Sequence[str], columns: Sequence[Column], pinning: Pinning) -> tuple[list[str], list[str]]:
    """SQL for each of a row's items, which may be NULL; and the labels that are of none of the columns.

    Names ignore case, and numbers and truth values match whatever their types.
    """
    items, placed = list[str](), set[str]()
    for name, kind in columns:
        own = [label for label in labels if label[: len(name) + 1].lower() in (name.lower(), f"{name.lower()}=")]
        column = quoted(name)
        placed.update(own)
        for prefix in sorted({label[: len(name) + 1] for label in own}):
            if len(prefix) == len(name):
                items.append(f"if({is_present(column, kind)}, {literal(prefix)}, NULL)")
            else:
                items.append(f"{literal(prefix)} || {text_of(pinning.cast(column, kind, 'VARCHAR'), kind.is_float)}")
        for label in own if kind.is_number or kind.id == "boolean" else ():
            if test := _test(column, kind, label[len(name) + 1 :]):
                items.append(f"if({test}, {literal(label)}, NULL)")
    return items, [label for label in labels if label not in placed]


def _test(column: str, kind: SqlType, value: str) -> str | None:
    def number(text: str) -> str:
        """In a type that loses none of the column's digits, and gains none."""
        is_whole = kind.is_integer and re.fullmatch(r"-?\d{1,38}", text)
        return f"TRY_CAST({literal(text)} AS {'HUGEINT' if is_whole else 'FLOAT' if kind.id == 'float' else 'DOUBLE'})"

    column += "::INTEGER" if kind.id == "boolean" else ""
    if bounds := RANGE_LABEL.fullmatch(value):
        return f"{column} >= {number(bounds[1])} AND {column} {'<=' if bounds[3] == ']' else '<'} {number(bounds[2])}"
    value = _DIGITS.get(value, value)
    return f"{column} = {number(value)}" if _NUMBER.fullmatch(value) else None
