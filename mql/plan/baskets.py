"""Baskets as a statement's input, from a long, a list or a wide source."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import to_numpy
from mql.data.query import Query, literal
from mql.data.rows import Rows
from mql.data.types import VARCHAR, Column, SqlType
from mql.errors import Error
from mql.kernels.itemsets.model import Baskets
from mql.plan.basket_data import BasketData
from mql.plan.hierarchy import Ancestry, Hierarchy
from mql.plan.items import Vocabulary, encode, item_type, select_items
from mql.plan.options import Option, Options, whole
from mql.plan.partitions import in_source_order, read_partitioned
from mql.plan.sampling import SAMPLE_OPTIONS
from mql.plan.source import NOTHING, Field, Selection, Source
from mql.plan.wide import read_wide, text_of
from mql.syntax.tree import Command, Sql
from mql.wording import counted, listing

BASKET_OPTIONS = (
    Option("BINS", whole(2, 1000), "the ranges that a numeric column of a wide source is cut into", 3),
    *SAMPLE_OPTIONS,
)


class Carried(NamedTuple):
    """A number that each row of a long source brings along: its time, or its measure."""

    selection: Selection
    # From the SQL for the selected value to that for a BIGINT or a DOUBLE.
    as_number: Callable[[str], str]
    # Whether a row without it is left out.
    is_required: bool


class BasketInput:
    def __init__(
        self,
        command: Command,
        options: Options,
        source: Source,
        carried: Carried | None = None,
        with_keys: bool = False,
        items: Selection = NOTHING,
    ) -> None:
        """`with_keys` asks for each basket's keys, or its whole row. `items` stands in for a missing OF."""
        context = source.context
        self.source, self._context, self._carried, self._bins = source, context, carried, options.get("BINS")
        self._groups = source.group_keys(command)
        self._items = source.selection(command.parts("of")) if "of" in command.clauses else items
        starred, columns = not self._items.explicit, self._items.columns or source.columns_not_in([])
        lists = [column for column in columns if column.type.is_list]
        if self._groups.columns:
            self.shape, description = "long", f"long, by {listing(key.name for key in self._groups.columns)}"
            self._items = self._items if self._items.columns else self._default_items(command)
        elif len(lists) == 1 and len(self._items.columns) <= 1:
            self.shape, description = "list", "a list a row"
            self._items = self._items if self._items.columns else source.named(lists)
        else:
            self.shape = description = "wide"
            self._items = self._items if self._items.columns else source.named(columns)
        if self.shape != "wide" and "BINS" in options.spans:
            raise Error(
                "BINS applies only to a wide source",
                "leave it out, or cut the values yourself in OF",
                options.spans["BINS"],
            )

        taken = {key.name.lower() for key in self._groups.columns} | source.partition_names
        self._fields = [field for field in self._items.fields("item") if not (starred and field.name.lower() in taken)]
        if not self._fields:
            raise Error("OF leaves no column but the keys", "name the items with OF")
        self._keys = (self._groups if self._groups.columns else source.named(source.columns)) if with_keys else NOTHING
        self.key_columns = [Column(field.name, field.type) for field in self._key_fields]

        self._hierarchy = Hierarchy.of(command, context)
        self.ancestry: Ancestry | None = None
        kind = self._fields[0].type
        is_text = self.shape == "wide" or len(self._fields) > 1 or self._hierarchy
        self.item_type = VARCHAR if is_text else item_type(kind.element if kind.is_list else kind)
        names = listing(field.name for field in self._fields)
        self._step = context.step("baskets", f"{names} from {source.description} ({description})")

    @property
    def _key_fields(self) -> list[Field]:
        return [field for field in self._keys.fields("key") if field.name.lower() not in self.source.partition_names]

    def read(self) -> BasketData:
        self.ancestry = self._hierarchy.read() if self._hierarchy else self.ancestry
        with self._step.timed():
            data = {"long": self._long, "list": self._lists, "wide": self._wide}[self.shape]()
            if self.item_type.id == "varchar":
                self._note_look_alikes(data.vocabulary)
            if self.ancestry:
                data = data.with_ancestors(self.ancestry, self._context)
        self._step.rows = data.baskets.size
        return data

    def pattern(self, written: Sql, nested: bool, example: str) -> Rows:
        """A list of items that the user gave, or a list of such lists: a row for each, for `Vocabulary.codes_of`."""
        context, sql, hint = self._context, self._context.sql(written), f"write it as in {example}"
        kind = given = context.database.describe(context.select("SELECT (", sql, ")"))[0].type
        for _ in range(1 + nested):
            if not kind.is_list:
                raise Error(f"this is {given.sql}, not a list of {'lists of ' * nested}items", hint, written.span)
            kind = kind.element
        if kind.is_list and not self.item_type.is_list:
            raise Error("a list of lists is a sequence", f"add SEQUENCE BY, or {hint}", written.span)

        lists = Query(" FROM (SELECT unnest((" if nested else " FROM (SELECT ((", sql, ")) AS items)")
        # A cast would round 1.6, and find the baskets of 2.
        same = "= item" if kind.is_number and self.item_type.is_number else "IS NOT NULL"
        misfits = f"[item FOR item IN items IF (TRY_CAST(item AS {self.item_type.sql}) {same}) IS NOT TRUE]"
        checks = context.database.fetch(context.select(f"SELECT len(items), {misfits}::VARCHAR[]", lists))
        if not context.dry and not (checks and all(size for size, _ in checks)):
            raise Error("a list of the pattern is empty or NULL", hint, written.span)
        for item in (item for _, items in checks for item in items or ()):
            raise Error(f"{item or 'NULL'} cannot be an item", f"the items are {self.item_type.sql}", written.span)
        return context.database.run(context.select(f"SELECT {self._as_items('items', kind)}", lists))

    def _as_items(self, lists: str, given: SqlType) -> str:
        """`select_items` for lists of the given type, which a hierarchy or a model may not share."""
        wanted = self.item_type
        if given.is_float and wanted.is_text:  # In pandas, one missing value turns whole numbers into floats.
            lists = f"[{text_of('item', is_float=True)} FOR item IN {lists}]"
        elif given.is_number and wanted.is_number and not wanted.is_float and given.sql != wanted.sql:
            # A cast would round 1.6, and take it for the item 2.
            lists = f"[if(TRY_CAST(item AS {wanted.sql}) = item, item, NULL) FOR item IN {lists}]"
        return select_items(lists, wanted)

    def _default_items(self, command: Command) -> Selection:
        others = self.source.columns_not_in(
            [part for name in ("group_by", "sequence_by", "measure") for part in command.parts(name)]
        )
        chosen = [column for column in self.source.columns if column.name.lower() == "item"][:1] or others
        if len(chosen) != 1:
            candidates = listing(column.name for column in chosen or self.source.columns)
            hint = f"name it with OF; the candidates are {candidates}"
            raise Error("it is not clear which column holds the items", hint)
        return self.source.named(chosen)

    def _long(self) -> BasketData:
        fields, carried, source = self._fields, self._carried, self.source
        keys = [key.alias for key in self._groups.fields("key")]
        number = carried.as_number(carried.selection.fields("carried")[0].alias) if carried else ""
        needs_number = carried is not None and carried.is_required
        placed = " AND ".join(f"{value} IS NOT NULL" for value in [*keys, *[number] * needs_number])
        only = f" FILTER ({placed})" if needs_number else ""

        several = len(fields) > 1 or fields[0].type.is_list
        labelled = (f"{literal(field.name + '=')} || {text_of(field.alias, field.type.is_float)}" for field in fields)
        value = f"[{', '.join(labelled)}]" if len(fields) > 1 else fields[0].alias
        gathered = [
            f"count(*) FILTER (NOT ({placed})) AS left_out"
            if needs_number
            else f"if({placed}, 0, count(*)) AS left_out",
            "count(*) AS size",
            f"flatten(list({value}){only}) AS items" if several else f"list({value}){only} AS items",
            *[f"list({number}){only} AS numbers"] * bool(carried),
            *[f"list(coalesce(len({value}), 0)){only} AS sizes"] * bool(carried and several),
        ]
        grouped = ", ".join([*(field.alias for field in source.partition.fields("part")), *keys])
        rows = source.select_fields(
            part=source.partition, key=self._groups, item=self._items, carried=carried.selection if carried else NOTHING
        )
        extras = ["left_out", "size", *(column.rpartition(" ")[2] for column in gathered[3:])]
        order = ", ".join(f"{key} ASC" for key in keys) if self._keys.columns else ""
        data, (left_out, sizes, *lists) = self._encoded(
            Query(f"(SELECT {grouped}, {', '.join(gathered)} FROM ", rows, f" GROUP BY {grouped})"),
            "items",
            extras,
            order,
        )
        if lists:
            numbers, *repeats = (to_numpy(pc.list_flatten(column)) for column in lists)
            origins = np.repeat(np.arange(len(numbers)), repeats[0] if repeats else 1)
            data = replace(data, carried=numbers[origins], rows=origins)
        if not (lost := to_numpy(left_out)).any():
            return data
        names = " or ".join(
            column.name
            for column in (*self._groups.columns, *(carried.selection.columns if carried and needs_number else ()))
        )
        self._context.note(f"left out {counted(int(lost.sum()), 'row')} whose {names} is NULL")
        keep = lost < to_numpy(sizes)
        partitions = data.partitions.where(keep)
        return replace(
            data.where(keep),
            partitions=partitions,
            keys=data.keys.take(np.flatnonzero(keep)) if data.keys.columns else data.keys,
        )

    def _lists(self) -> BasketData:
        rows, order = self._rows_in_order()
        return self._encoded(rows, self._fields[0].alias, [], order)[0]

    def _wide(self) -> BasketData:
        rows, order = self._rows_in_order()
        if order:
            keys = "".join(f"{field.alias} ASC NULLS LAST, " for field in self.source.partition.fields("part"))
            rows = Query("(FROM ", rows, f" ORDER BY {keys}{order})")
        table = self._context.workspace.table("FROM ", rows)
        partitions, found = read_partitioned(
            self.source, ", ".join(["true", *(field.alias for field in self._key_fields)]), table, order
        )
        baskets, vocabulary = read_wide(self._context, table, self._fields, self._items.explicit, self._bins or 3)
        return BasketData(baskets, vocabulary, partitions, found.select(range(1, len(found.columns))))

    def _rows_in_order(self) -> tuple[Query, str]:
        rows = self.source.select_fields(part=self.source.partition, key=self._keys, item=self._items)
        return in_source_order(self.source, rows)

    def _encoded(
        self, rows: Query, lists: str, extras: Sequence[str], order: str
    ) -> tuple[BasketData, list[pa.ChunkedArray]]:
        keys = [field.alias for field in self._key_fields]
        kind = self._fields[0].type if len(self._fields) == 1 else VARCHAR
        items = self._as_items(lists, kind.element if kind.is_list else kind)
        partitions, found = read_partitioned(self.source, ", ".join([*keys, *extras, items]), rows, order)
        self._context.job.check_memory(found.table.nbytes, "mine fewer rows")
        first = len(keys) + len(extras)
        starts, codes, vocabulary = encode(found.select(range(first, len(found.columns))).table, self.item_type)
        return BasketData(
            Baskets.of(starts, codes), vocabulary, partitions, found.select(range(len(keys)))
        ), found.table.columns[len(keys) : first]

    def _note_look_alikes(self, vocabulary: Vocabulary) -> None:
        texts = vocabulary.values
        # A no-break space, or an accent as a character of its own, cannot be seen on a screen.
        same_look = pc.utf8_trim_whitespace(pc.utf8_normalize(texts, "NFKC"))
        for folded, how in (
            (same_look, "only in blanks or unseen marks"),
            (pc.utf8_lower(texts), "only in letter case"),
        ):
            groups = to_numpy(pc.dictionary_encode(folded).indices)
            if len(clashing := np.flatnonzero(np.bincount(groups) > 1)):
                example = " and ".join(repr(texts[int(at)].as_py()) for at in np.flatnonzero(groups == clashing[0])[:2])
                more = f" (and {counted(len(clashing) - 1, 'more such set')})" if len(clashing) > 1 else ""
                remedy = "; OF lower(...) merges them" if folded is not same_look else ""
                self._context.note(f"{example} differ {how}, and count as two items{more}{remedy}")
