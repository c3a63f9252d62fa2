"""USING HIERARCHY: which categories an item belongs to, and which names may not stand in one itemset.

Each basket is extended by its items' ancestors, as for generalised association rules (Srikant and Agrawal, 1995).
"""

from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.context import Context
from mql.data.arrow import places_among, whole
from mql.data.query import Query, literal
from mql.data.rows import Rows
from mql.data.types import VARCHAR, SqlType
from mql.errors import Error
from mql.inputs.baskets.items import ItemVocabulary, text_of
from mql.kernels.job import Array
from mql.kernels.links import Links
from mql.syntax.tree import Command
from mql.wording import counted, shortened


class Generalisation(NamedTuple):
    """Items with their categories."""

    vocabulary: ItemVocabulary
    # From each old code to the new ones of itself and its ancestors. The code after the last stands for NULL in both.
    links: Links
    conflicts: Links
    # Each old code's own new one, if entries are to say whether they are a basket's own.
    own: Array | None = None


class Ancestry(NamedTuple):
    # Pairs of text. An item without ancestors has one row, with NULL.
    ancestors: Rows
    conflicts: Rows

    @property
    def most_ancestors(self) -> int:
        return pc.max(pc.value_counts(self.ancestors.table.column(0)).field("counts")).as_py() or 0

    def over(self, vocabulary: ItemVocabulary, context: Context, marks_own: bool = False) -> Generalisation:
        items = vocabulary.values
        children, parents = (whole(column).cast(pa.string()) for column in self.ancestors.table.columns)
        lacking = items.filter(pc.invert(pc.is_in(items, value_set=pa.concat_arrays([children, parents]))))
        if len(lacking):
            some = lacking[:5].to_pylist() + (["..."] if len(lacking) > 5 else [])
            context.warn(
                f"the hierarchy lacks {counted(len(lacking), 'item')}, kept without categories: {', '.join(some)}"
            )
        names = pc.unique(pa.concat_arrays([items, parents.filter(pc.is_in(children, value_set=items)).drop_null()]))
        names = names.take(pc.sort_indices(names))

        def codes(texts: pa.Array | pa.ChunkedArray) -> Array:
            return places_among(texts.cast(pa.string()), names)

        sources = np.concatenate([np.arange(len(items) + 1), places_among(children, items)])
        own, (lower, upper) = np.append(codes(items), len(names)), map(codes, self.conflicts.table.columns)
        return Generalisation(
            ItemVocabulary(VARCHAR, names, names),
            Links.of(sources, np.append(own, codes(parents)), len(items) + 1),
            Links.of(np.append(lower, upper), np.append(upper, lower), len(names)),
            own if marks_own else None,
        )


class ItemHierarchy:
    def __init__(self, context: Context, command: Command) -> None:
        (part, *more) = (part for part in command.parts("using") if part.tokens[0].key == "HIERARCHY")
        if more or len(part.tokens) == 1:
            raise Error(
                "USING HIERARCHY takes one source", "write USING HIERARCHY categories", (more or [part])[0].span
            )
        written = part.only(part.tokens[1:])
        self._context, self._span, self._table = context, written.span, context.sql(written)
        self._columns = context.database.describe(context.select("FROM ", self._table))
        self._names = [column.name for column in self._columns]
        if len(self._names) < 2:
            raise Error(
                "a hierarchy needs two columns or more",
                "give (child, parent) edges, or levels with the leaf first",
                self._span,
            )
        shape = "edges" if len(self._names) == 2 else f"{len(self._names)} levels"
        self._step = context.step("hierarchy", f"{shape} from {' '.join(written.span.text.split())}")

    @staticmethod
    def of(command: Command, context: Context) -> "ItemHierarchy | None":
        given = any(part.tokens[0].key == "HIERARCHY" for part in command.parts("using"))
        return ItemHierarchy(context, command) if given else None

    def read(self, items: SqlType) -> Ancestry:
        """For items that the source holds in this type."""
        levels = ", ".join(f"c{at}" for at in range(len(self._names)))
        texts = ", ".join(
            f"{_spelt(f'c{at}', kind, items if at == 0 or len(self._names) == 2 else kind)} AS c{at}"
            for at, (_, kind) in enumerate(self._columns)
        )
        with self._step.timed():
            rows = Query("(", self._context.select("FROM ", self._table), f") AS levels({levels})")
            table = self._context.workspace.table(f"SELECT DISTINCT {texts} FROM ", rows)
            ancestry = self._edges(table) if len(self._names) == 2 else self._levels(table)
        self._step.rows = len(ancestry.ancestors)
        return ancestry

    def _shown(self, name: str, at: int, namesakes: str) -> str:
        return f"if({name} IN ({namesakes}), {name} || {literal(f' ({self._names[at]})')}, {name})"

    def _levels(self, table: str) -> Ancestry:
        size, database = len(self._names), self._context.database
        below = (" UNION ALL ".join(f"SELECT c{lower} FROM {table}" for lower in range(at)) for at in range(1, size))
        shown = ", ".join(f"{self._shown(f'c{at}', at, names)} AS c{at}" for at, names in enumerate(below, 1))
        table = self._context.workspace.table(f"SELECT c0, {shown} FROM {table}")

        def pairs(columns: list[tuple[int, int]]) -> Rows:
            return database.run(" UNION ".join(f"SELECT c{lower}, c{upper} FROM {table}" for lower, upper in columns))

        return Ancestry(pairs([(0, at) for at in range(1, size)]), pairs(list(combinations(range(size), 2))))

    def _edges(self, table: str) -> Ancestry:
        namesakes = f"SELECT c0 FROM {table} WHERE c0 = c1"
        child = f"if(c0 = c1, c0, {self._shown('c0', 1, namesakes)})"
        edges = self._context.workspace.table(
            f"SELECT {child} AS child, {self._shown('c1', 1, namesakes)} AS parent FROM {table}"
        )
        self._refuse_cycles(edges)
        closure = self._context.database.run(
            f"WITH RECURSIVE above(item, ancestor) AS (FROM {edges} "
            f"UNION SELECT item, parent FROM above JOIN {edges} ON child = ancestor WHERE parent IS NOT NULL) "
            "FROM above"
        )
        return Ancestry(closure, closure)

    def _refuse_cycles(self, edges: str) -> None:
        """Only categories can be on a cycle, and they are few beside the items."""
        inner = f"FROM {edges} WHERE parent IS NOT NULL AND child IN (SELECT parent FROM {edges}) ORDER BY ALL ASC"
        sorter: TopologicalSorter[str] = TopologicalSorter()
        for child, parent in self._context.database.fetch(inner):
            sorter.add(parent, child)
        try:
            sorter.prepare()
        except CycleError as error:
            path = shortened(" -> ".join(error.args[1]), 300)
            raise Error(
                f"the hierarchy has a cycle: {path}", "remove one of these edges", self._span, code="bad_value"
            ) from None


def _spelt(value: str, kind: SqlType, items: SqlType) -> str:
    """SQL for a name as text. A number that an item could equal is written as that item would be: 7 as 7.00."""
    own = text_of(value, kind.is_float)
    if not (kind.is_number and items.is_number) or kind.scale == items.scale:
        return own
    as_item = f"TRY_CAST({value} AS {items.sql})"
    return f"if(TRY_CAST({as_item} AS {kind.sql}) = {value}, {text_of(as_item, items.is_float)}, {own})"
