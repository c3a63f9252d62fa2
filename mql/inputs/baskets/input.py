"""Baskets as a statement's input, from a long, a list or a wide source."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mql.binder.options import Options
from mql.data.query import Query, literal
from mql.data.types import VARCHAR, Column
from mql.errors import Error
from mql.execution.dataset import Dataset
from mql.inputs.baskets.data import AllBaskets, BasketData
from mql.inputs.baskets.gathering import Gathering, Grouping
from mql.inputs.baskets.hierarchy import Ancestry, Generalising, Hierarchy
from mql.inputs.baskets.items import Vocabulary, as_items, item_type, note_look_alikes, text_of
from mql.inputs.baskets.recoding import Gathered, admit_baskets, in_one_shard
from mql.inputs.baskets.wide import read_wide, wide_items
from mql.inputs.partitions import in_source_order, read_partitioned
from mql.inputs.source import NOTHING, Field, Selection, Source, item_lists, named_beside_stars, shards_of
from mql.syntax.tree import Command
from mql.wording import counted, listing

# The working memory for a byte of the rows. A wide source's values become text.
_GROWTH = {"long": 5.0, "list": 5.0, "wide": 10.0}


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
        self._groups, self._may_shard = source.group_keys(command), True
        self._written = command.parts("of")
        self._items = source.selection(self._written) if self._written else items
        starred, columns = not self._items.explicit, self._items.columns or source.columns_not_in([])
        lists = item_lists(columns)
        if self._groups.columns:
            self.shape, description = "long", f"long, by {listing(key.name for key in self._groups.columns)}"
            self._items = self._items if self._items.columns else self._default_items(command)
        elif len(lists) == 1 and len(self._items.columns) <= 1:
            self.shape, description = "list", "a list a row"
            self._items = self._items if self._items.columns else source.named(lists)
        else:
            self.shape = description = "wide"
            if not columns:
                raise Error("the source has no column but its keys", "name the items with OF")
            self._items = self._items if self._items.columns else source.named(columns)
        if self.shape != "wide" and "BINS" in options.spans:
            raise Error(
                "BINS applies only to a wide source",
                "leave it out, or cut the values yourself in OF",
                options.spans["BINS"],
            )

        taken = {key.name.lower() for key in self._groups.columns} | source.partition_names
        taken |= source.index_names - named_beside_stars(self._written)
        if self.shape == "wide" and not self._items.explicit:
            source.note_index(used=named_beside_stars(self._written))
        self._fields = [field for field in self._items.fields("item") if not (starred and field.name.lower() in taken)]
        if not self._fields:
            raise Error("OF leaves no column but the keys", "name the items with OF")
        self._keys = (self._groups if self._groups.columns else source.named(source.columns)) if with_keys else NOTHING
        self.key_columns = [Column(field.name, field.type) for field in self._key_fields]

        self._hierarchy = Hierarchy.of(command, context)
        self.ancestry: Ancestry | None = None
        kind = self._fields[0].type if len(self._fields) == 1 and self.shape != "wide" else VARCHAR
        self._given_type = kind.element if kind.is_list else kind
        self.item_type = VARCHAR if self._hierarchy else item_type(self._given_type)
        names = listing(field.name for field in self._fields)
        self._step = context.step("baskets", f"{names} from {source.description} ({description})", unit="basket")

    @property
    def _key_fields(self) -> list[Field]:
        return [field for field in self._keys.fields("key") if field.name.lower() not in self.source.partition_names]

    def read(self) -> AllBaskets:
        self.ancestry = self._hierarchy.read(self._given_type) if self._hierarchy else self.ancestry
        with self._step.timed():
            data = self._wide() if self.shape == "wide" else self._long() if self.shape == "long" else self._lists()
        self._step.rows = data.size
        return data

    def read_whole(self) -> BasketData:
        """For a statement that cannot work on shards."""
        self._may_shard = False
        data = self.read()
        assert isinstance(data, BasketData)
        return data

    def _default_items(self, command: Command) -> Selection:
        others = self.source.columns_not_in(
            [part for name in ("group_by", "sequence_by", "measure") for part in command.parts(name)]
        )
        named = [column for column in self.source.columns if column.name.lower() in {"item"} - self.source.index_names]
        chosen = named[:1] or others
        if len(chosen) != 1:
            candidates = listing(column.name for column in chosen or self.source.columns)
            hint = f"name it with OF; the candidates are {candidates}"
            raise Error("it is not clear which column holds the items", hint)
        return self.source.named(chosen)

    def _long(self) -> AllBaskets:
        fields, carried, source = self._fields, self._carried, self.source
        labelled = (
            f"{literal(name + '=')} || {text_of(source.pinning.cast(alias, kind, 'VARCHAR'), kind.is_float)}"
            for name, kind, alias in fields
        )
        grouping = Grouping(
            keys=[key.alias for key in self._groups.fields("key")],
            value=f"[{', '.join(labelled)}]" if len(fields) > 1 else fields[0].alias,
            several=len(fields) > 1 or fields[0].type.is_list,
            number=carried.as_number(carried.selection.fields("carried")[0].alias) if carried else "",
            needs_number=carried is not None and carried.is_required,
        )
        rows = source.select_fields(
            part=source.partition, key=self._groups, item=self._items, carried=carried.selection if carried else NOTHING
        )
        gathering = self._gathering("items", grouping)
        return self._gathered(gathering, rows, self._shards(rows, grouping.keys))

    def _lists(self) -> AllBaskets:
        rows = self.source.select_fields(part=self.source.partition, key=self._keys, item=self._items)
        return self._gathered(self._gathering(self._fields[0].alias), rows, self._shards(rows))

    def _wide(self) -> AllBaskets:
        source, context = self.source, self._context
        rows = source.select_fields(part=source.partition, key=self._keys, item=self._items)
        if source.on_spark:
            hint = "add GROUP BY, or name a list with OF, as in OF ['colour=' || colour, 'size=' || size]"
            raise Error("with no GROUP BY the source would be read as wide, which cannot be done on Spark", hint)
        if shards := self._shards(rows):
            items = wide_items(source, rows, self._fields, self._written, self._bins or 3)
            return self._gathered(self._gathering(f"[{', '.join(items)}]"), rows, shards)

        rows, order = in_source_order(source, rows)
        if order:
            keys = "".join(f"{field.alias} ASC NULLS LAST, " for field in source.partition.fields("part"))
            rows = Query("(FROM ", rows, f" ORDER BY {keys}{order})")
        table = context.workspace.table("FROM ", rows)
        partitions, found = read_partitioned(
            source, ", ".join(["true", *(field.alias for field in self._key_fields)]), table, order
        )
        items = wide_items(source, table, self._fields, self._written, self._bins or 3)
        baskets, vocabulary = read_wide(context, table, items, len(found))
        return self._generalised(
            BasketData(baskets, vocabulary, partitions, found.select(range(1, len(found.columns))))
        )

    def _gathering(self, lists: str, grouping: Grouping | None = None) -> Gathering:
        if (item := self.source.pinning.cast("item", self._given_type, self.item_type.sql)) != "item":
            lists = f"[{item} FOR item IN {lists}]"
        return Gathering(
            [field.alias for field in self.source.partition.fields("part")],
            [field.alias for field in self._key_fields],
            as_items(lists, self._given_type, self.item_type),
            self.item_type,
            grouping,
        )

    def _shards(self, rows: Query, keys: Sequence[str] = ()) -> Dataset | None:
        if not self._may_shard:
            return None
        growth = _GROWTH[self.shape] * (1 + self.ancestry.most_ancestors / 2 if self.ancestry else 1)
        # Rows that the result will list keep their order. All others are dealt out, so that no shard is skewed.
        together = None if self._keys.columns and not keys else keys
        admit = None if keys else admit_baskets  # Groups are counted only once they are gathered.
        return shards_of(self.source, "FROM ", rows, growth=growth, together=together, admit=admit)

    def _gathered(self, gathering: Gathering, rows: Query, shards: Dataset | None) -> AllBaskets:
        if shards is None:
            data, left_out = gathering.read(self._context.workspace, rows)
            self._note_left_out(left_out)
            return self._generalised(data)
        self._step.detail += f", {shards.description}"
        if len(shards.sizes) == 1 and not (self.ancestry or gathering.partition):
            baskets, left_out = in_one_shard(self._context.workspace, shards, gathering)
            self._note_left_out(left_out)
            self._generalising(baskets.vocabulary)
            return baskets
        gathered = Gathered(self._context.workspace, shards, gathering)
        self._note_left_out(gathered.left_out)
        return gathered.recoded(self._generalising(gathered.vocabulary))

    def _generalised(self, data: BasketData) -> BasketData:
        generalising = self._generalising(data.vocabulary)
        return data.with_ancestors(self._context.job, generalising) if generalising else data

    def _generalising(self, vocabulary: Vocabulary) -> Generalising | None:
        if self.item_type.id == "varchar":
            note_look_alikes(self._context, vocabulary)
        return self.ancestry.over(vocabulary, self._context) if self.ancestry else None

    def _note_left_out(self, rows: int) -> None:
        carried = self._carried.selection.columns if self._carried and self._carried.is_required else ()
        if rows:
            names = " or ".join(column.name for column in (*self._groups.columns, *carried))
            self._context.note(f"left out {counted(rows, 'row')} whose {names} is NULL")
