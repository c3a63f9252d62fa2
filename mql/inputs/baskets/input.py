"""Baskets as a statement's input, from a long, a list or a wide source."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from mql.binder.options import Options
from mql.binder.workspace import Workspace
from mql.data.arrow import from_texts, to_numpy
from mql.data.pinning import SettingError
from mql.data.plans import collated_columns
from mql.data.query import Query, joined, literal
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import VARCHAR, Column
from mql.errors import Error
from mql.execution.dataset import Dataset, most_at_once
from mql.inputs.baskets.dataset import BasketBlock, BasketDataset
from mql.inputs.baskets.gathering import BasketGrouping, Check, Gathered, Gathering, admit_baskets, gather
from mql.inputs.baskets.hierarchy import Ancestry, Generalisation, ItemHierarchy
from mql.inputs.baskets.items import ItemVocabulary, as_items, item_type, note_look_alikes, text_of
from mql.inputs.baskets.one_hot import is_plain
from mql.inputs.baskets.wide import choose_items, read_one_hot_frame, read_wide
from mql.inputs.features import kept_select_list
from mql.inputs.partitions import Partitions, in_source_order, key_aliases, read_partitioned
from mql.inputs.profiles import profile
from mql.inputs.source import NOTHING, Field, Selection, Source, item_lists, named_beside_stars
from mql.syntax.tree import Command, Sql
from mql.wording import counted, listing

# The working memory for a byte of the rows. In shards a wide source's values become text. In one block they stay
# columns, and a truth value, which is weighed as 8 bytes, takes a bit.
_GROWTH = {"long": 5.0, "list": 5.0, "wide": 10.0, "columns": 4.0, "truth": 1.0}


class Carried(NamedTuple):
    """What each row brings along: its time, or its measure, which may be a list with a number for each item."""

    selection: Selection
    # From the SQL for the selected value to that for a BIGINT or a DOUBLE.
    as_number: Callable[[str], str]
    # Whether a row without it is left out.
    is_required: bool
    # A measure as it was written. A default OF passes over its columns.
    written: Sql | None = None

    @property
    def is_parallel(self) -> bool:
        return self.selection.columns[0].type.is_list

    @property
    def alias(self) -> str:
        return self.selection.fields("carried")[0].alias


class Trait(NamedTuple):
    """Something that has one value for each basket, such as its country. A default OF passes over its columns."""

    written: Sql
    # SQL over a row of the source, in the form in which blocks are to hold it. It is never NULL.
    value: Query


class BasketInput:
    def __init__(
        self,
        command: Command,
        options: Options,
        source: Source,
        carried: Carried | None = None,
        with_keys: bool = False,
        items: Selection = NOTHING,
        traits: Sequence[Trait] = (),
    ) -> None:
        """`with_keys` asks for each basket's keys, or its whole row. `items` stands in for a missing OF."""
        context = source.context
        self.source, self._context, self._carried, self._bins = source, context, carried, options.get("BINS") or 3
        self._groups = source.group_keys(command)
        self._written_traits = [trait.written.without_alias() for trait in traits]
        values = joined(trait.value for trait in traits)
        self._traits = Selection(values, context.database.describe(source.select(values))) if traits else NOTHING
        self._written = command.parts("of")
        self._items = source.selection(self._written) if self._written else items
        starred, columns = not self._items.explicit, self._items.columns or source.columns_not_in([])
        measured = carried.written.names() if carried and carried.written else set()
        lists = item_lists(columns) if self._items.columns else _default_lists(columns, measured, carried)
        if self._groups.columns:
            self.shape, description = "long", f"long, by {listing(key.name for key in self._groups.columns)}"
            self._items = self._items if self._items.columns else self._default_items(command)
        elif len(lists) == 1 and len(self._items.columns) <= 1:
            self.shape, description = "list", "a list a row"
            self._items = self._items if self._items.columns else source.named(lists)
        else:
            self.shape = description = "wide"
            starred = starred or not self._items.columns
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
        if self.shape == "wide" or (self.shape == "long" and self._written):
            taken |= {name for trait in self._written_traits for name in trait.names()} - named_beside_stars(
                self._written
            )
        if self.shape == "wide":
            taken |= measured - named_beside_stars(self._written)
        if self.shape == "wide" and not self._items.explicit:
            source.note_index(used=named_beside_stars(self._written))
        self._fields = [field for field in self._items.fields("item") if not (starred and field.name.lower() in taken)]
        if not self._fields:
            raise Error("OF leaves no column but the keys", "name the items with OF")
        self._keys = (self._groups if self._groups.columns else source.named(source.columns)) if with_keys else NOTHING
        self.key_columns = [Column(field.name, field.type) for field in self._key_fields]

        self._hierarchy = ItemHierarchy.of(command, context)
        self.ancestry: Ancestry | None = None
        # If set, under a hierarchy each entry carries 1 for an item of the basket's own, and 0 for an added category.
        self.marks_own = False
        kind = self._fields[0].type if len(self._fields) == 1 and self.shape != "wide" else VARCHAR
        if carried and carried.written and carried.is_parallel and not kind.is_list:
            amounts = carried.written.without_alias().span.text
            hint = f"name the list of items with OF, or write MEASURE list_sum({amounts})"
            raise Error("MEASURE is a list, and a row's items are not", hint, carried.written.span)
        self._carried_selection = carried.selection if carried else NOTHING
        self._given_type = kind.element if kind.is_list else kind
        self.item_type = VARCHAR if self._hierarchy else item_type(self._given_type)
        names = listing(field.name for field in self._fields)
        self._step = context.step("baskets", f"{names} from {source.description} ({description})", unit="basket")

    @cached_property
    def _key_fields(self) -> list[Field]:
        return [field for field in self._keys.fields("key") if field.name.lower() not in self.source.partition_names]

    def read(self, count_items: bool = False, as_one_block: bool = False) -> BasketDataset:
        """`count_items` says that the items' counts will be needed, which may save a pass.

        `as_one_block` is for a statement that must hold all the baskets at once, however many they are.
        """
        self.ancestry = self._hierarchy.read(self._given_type) if self._hierarchy else self.ancestry
        workspace, count_items = self._context.workspace, count_items and not (self.ancestry or self._partition)
        with self._step.timed():
            if self.shape == "wide" and self._is_read_as_columns(as_one_block):
                dataset = self.source.local_dataset("FROM ", self._unnamed_rows(), growth=0)
                data = gather(workspace, dataset, self._read_wide, self._review, count_items)
            else:
                data = self._read_lists(count_items, as_one_block)
        self._step.rows = data.size
        return data

    def _read_lists(self, count_items: bool, as_one_block: bool) -> BasketDataset:
        rows, grouping = self._rows()
        dataset = self._dataset(rows, grouping.keys if grouping else (), as_one_block)
        if dataset.description:
            self._step.detail += f", {dataset.description}"
        gathering = self._gathering(rows, grouping)
        order_by = gathering.kept if grouping else ()
        return gather(self._context.workspace, dataset, gathering.read, self._review, count_items, order_by)

    @property
    def _partition(self) -> list[str]:
        return key_aliases(self.source)

    def _default_items(self, command: Command) -> Selection:
        used = [part for name in ("group_by", "sequence_by", "measure") for part in command.parts(name)]
        others = self.source.columns_not_in([*used, *self._written_traits]) or self.source.columns_not_in(used)
        named = [column for column in self.source.columns if column.name.lower() in {"item"} - self.source.index_names]
        chosen = named[:1] or others
        if len(chosen) != 1:
            candidates = listing(column.name for column in chosen or self.source.columns)
            hint = f"name it with OF; the candidates are {candidates}"
            raise Error("it is not clear which column holds the items", hint)
        return self.source.named(chosen)

    def _rows(self) -> tuple[Query, BasketGrouping | None]:
        """The rows to read, and how to group them if the source is long."""
        fields, carried, source = self._fields, self._carried, self.source
        if self.shape != "long":
            return source.select_fields(
                part=source.partition,
                key=self._keys,
                trait=self._traits,
                item=self._items,
                carried=self._carried_selection,
            ), None
        labelled = (
            f"{literal(name + '=')} || {text_of(source.pinning.cast(alias, kind, 'VARCHAR'), kind.is_float)}"
            for name, kind, alias in fields
        )
        keys = [key.alias for key in self._groups.fields("key")]
        grouping = BasketGrouping(
            keys=keys,
            value=f"[{', '.join(labelled)}]" if len(fields) > 1 else fields[0].alias,
            several=len(fields) > 1 or fields[0].type.is_list,
            needed=[*keys, carried.as_number(carried.alias)] if carried and carried.is_required else keys,
        )
        rows = source.select_fields(
            part=source.partition,
            key=self._groups,
            trait=self._traits,
            item=self._items,
            carried=self._carried_selection,
        )
        return rows, grouping

    def _dataset(self, rows: Query, keys: Sequence[str], as_one_block: bool) -> Dataset:
        if as_one_block:
            return self.source.local_dataset("FROM ", rows, growth=0)
        growth = _GROWTH[self.shape] * (1 + self.ancestry.most_ancestors / 2 if self.ancestry else 1)
        # Rows that the result will list keep their order. All others are dealt out, so that no block is skewed.
        together = None if self._keys.columns and not keys else keys
        admit = None if keys else admit_baskets  # Groups are counted only once they are gathered.
        return self.source.dataset("FROM ", rows, growth=growth, together=together, admit=admit)

    def _unnamed_rows(self) -> Query:
        """The rows of a wide source without an alias for each item, since that is most of what DuckDB would parse."""
        return self.source.select_fields(
            self._items, part=self.source.partition, key=self._keys, trait=self._traits, carried=self._carried_selection
        )

    def _is_read_as_columns(self, as_one_block: bool) -> bool:
        """Columns take less memory than a list of texts for each row, and truth values much less."""
        hint = "add GROUP BY, or name a list with OF, as in OF ['colour=' || colour, 'size=' || size]"
        message = "with no GROUP BY the source would be read as wide, which cannot be done on Spark"
        self.source.placement.require_local(message, hint)  # Its items are chosen by looking at whole columns.
        growths = [_GROWTH["truth" if field.type.id == "boolean" else "columns"] for field in self._fields]
        growth = sum(growths) / len(growths)
        frame, most = self._frame, most_at_once(self._context.job.capacity)
        if as_one_block or (frame is not None and 8 * growth * frame.size <= most):
            return True
        return self.source.placement.fits(Query("FROM ", self._unnamed_rows()), growth)

    @cached_property
    def _places(self) -> list[int]:
        """Of the item fields, among the columns that OF selects."""
        wanted = {field.alias for field in self._fields}
        return [at for at, field in enumerate(self._items.fields("item")) if field.alias in wanted]

    @cached_property
    def _frame(self) -> Any:
        """The item fields as a pandas frame, if the statement needs only those, and all are numbers or truth values."""
        if (
            self._partition
            or self._keys.columns
            or self._traits.columns
            or self._carried
            or not all(map(is_plain, self._fields))
        ):
            return None
        frame = self.source.frame_of(self._items)
        return frame if frame is None or len(self._places) == frame.shape[1] else frame.iloc[:, self._places]

    def _gathering(self, rows: Query, grouping: BasketGrouping | None) -> Gathering:
        lists = "items" if grouping else self._fields[0].alias
        if self.shape == "wide":
            chosen = choose_items(self.source, profile(self._context.workspace, rows, self._fields), self._written)
            lists = f"[{', '.join(chosen.sql(self._context, rows, one, self._bins) for one in chosen.profiles)}]"
        if (item := self.source.pinning.cast("item", self._given_type, self.item_type.sql)) != "item":
            lists = f"[{item} FOR item IN {lists}]"
        items = as_items(lists, self._given_type, self.item_type)
        kept, traits = ([field.alias for field in some] for some in (self._key_fields, self._traits.fields("trait")))
        number, is_parallel = self._number(), bool(self._carried and self._carried.is_parallel)
        checks = list(self._checks(grouping))
        return Gathering(self._partition, kept, traits, items, self.item_type, grouping, number, is_parallel, checks)

    def _number(self) -> str:
        """SQL for what a row carries. A NULL in the place of a list is a NULL for each item."""
        if not (carried := self._carried):
            return ""
        if not carried.is_parallel:
            return carried.as_number(carried.alias)
        numbers = f"[{carried.as_number('amount')} FOR amount IN {carried.alias}]"
        return f"list_resize(coalesce({numbers}, []), coalesce(len({self._fields[0].alias}), 0))"

    def _checks(self, grouping: BasketGrouping | None) -> Iterator[Check]:
        if grouping:
            for (_, _, alias), trait in zip(self._traits.fields("trait"), self._written_traits, strict=True):
                yield Check(
                    f"min({alias}) < max({alias}) AND bool_or({grouping.is_placed})",
                    f"{trait.span.text} must have one value for each basket, and in some it has several",
                    "use something that all of a basket's rows share, such as its date or its customer",
                    trait.span,
                )
        if (carried := self._carried) and carried.written and carried.is_parallel:
            items, amounts = self._fields[0], carried.written.without_alias().span.text
            differs = f"len({carried.alias}) <> len({items.alias})"
            yield Check(
                f"bool_or({differs} AND {grouping.is_placed})" if grouping else differs,
                f"MEASURE needs a number for each item, but in some rows {amounts} and {items.name} differ in length",
                f"find those rows with WHERE len({amounts}) <> len({items.name})",
                carried.written.span,
            )

    def _read_wide(self, workspace: Workspace, rows: Query) -> Gathered:
        """All rows of a wide source, as columns, which is faster than making a list of each row."""
        source, frame = self.source, self._frame
        if frame is not None and (read := read_one_hot_frame(source, frame, self._fields, self._written)):
            return Gathered(BasketBlock(read[0], len(read[1])), read[1], Partitions(NO_ROWS, [0, len(frame)]))

        has_text = any(field.type.is_text for field in self._fields)
        collated = collated_columns(workspace, "FROM ", rows) if has_text else None
        rows, order = in_source_order(source, rows)
        every = f"* REPLACE ({self._number()} AS {self._carried.alias})" if self._carried else "*"
        partitions, found = read_partitioned(source, every, rows, order)
        workspace.job.check_memory(found.table.nbytes, "mine fewer rows or columns")
        first_key, first_trait, first_carried, first_item = accumulate(
            len(own.columns) for own in (source.partition, self._keys, self._traits, self._carried_selection)
        )
        keys = [first_key + at for at, field in enumerate(self._keys.fields("key")) if field in self._key_fields]
        items = Rows(collated or found.columns, found.table).select(first_item + at for at in self._places)
        baskets, vocabulary = read_wide(source, items, self._fields, self._written, self._bins)
        traits = found.table.columns[first_trait:first_carried]
        block = BasketBlock(baskets, len(vocabulary), found.select(keys).table.columns, traits=traits)
        if self._carried:
            block = block.carrying(to_numpy(found.table.column(first_carried)), np.diff(baskets.starts))
        return Gathered(block, vocabulary, partitions)

    def _review(self, vocabulary: ItemVocabulary, left_out: int) -> Generalisation | None:
        if left_out:
            carried = self._carried.selection.columns if self._carried and self._carried.is_required else ()
            names = " or ".join(column.name for column in (*self._groups.columns, *carried))
            self._context.note(f"left out {counted(left_out, 'row')} whose {names} is NULL")
        if self.item_type.id == "varchar":
            note_look_alikes(self._context, vocabulary)
        return self.ancestry.over(vocabulary, self._context, self.marks_own) if self.ancestry else None


def _default_lists(columns: Sequence[Column], measured: set[str], carried: Carried | None) -> list[Column]:
    """The lists that may hold the items. MEASURE can name that list too, as in MEASURE len(products)."""
    if lists := item_lists([column for column in columns if column.name.lower() not in measured - {"items"}]):
        return lists
    lists = item_lists(columns)
    return [one for one in lists if not one.type.element.is_number] or (
        lists if carried and carried.is_parallel else []
    )


def given_pattern(baskets: BasketInput, written: Sql, nested: bool, example: str, may_be_sequence: bool = True) -> Rows:
    """A list of items that the user gave, or a list of such lists: a row for each, for `Vocabulary.codes_of`."""
    context, wanted = baskets.source.context, baskets.item_type
    sql, hint = context.sql(written), f"write it as in {example}"
    kind = given = context.database.describe(context.select("SELECT (", sql, ")"))[0].type
    for _ in range(2 if nested else 1):
        if not kind.is_list:
            raise Error(f"this is {given.sql}, not a list of {'lists of ' if nested else ''}items", hint, written.span)
        kind = kind.element
    if kind.is_list and not wanted.is_list:
        hint = f"add SEQUENCE BY, or {hint}" if may_be_sequence else hint
        raise Error("a list of lists is a sequence", hint, written.span)

    lists = Query(" FROM (SELECT unnest((" if nested else " FROM (SELECT ((", sql, ")) AS items)")
    # A cast would round 1.6, and find the baskets of 2.
    same = "= item" if kind.is_number and wanted.is_number else "IS NOT NULL"
    misfits = f"[item FOR item IN items IF (TRY_CAST(item AS {wanted.sql}) {same}) IS NOT TRUE]"
    checks = context.database.fetch(context.select(f"SELECT len(items), {misfits}::VARCHAR[]", lists))
    if not context.dry and not (checks and all(size for size, _ in checks)):
        raise Error("a list of the pattern is empty or NULL", hint, written.span)
    for item in (item for _, items in checks for item in items or ()):
        raise Error(f"{item or 'NULL'} cannot be an item", f"the items are {wanted.sql}", written.span)
    return context.database.run(context.select(f"SELECT {as_items('items', kind, wanted)}", lists))


class BasketSettings(NamedTuple):
    """A model's part `settings`: what it keeps of its statement, so that new rows become baskets as its own did."""

    shape: str
    # Empty for the default OF.
    select_list: str

    @staticmethod
    def of(command: Command, baskets: BasketInput) -> "BasketSettings":
        written = command.parts("of")
        return BasketSettings(baskets.shape, kept_select_list(baskets.source, written) if written else "")

    @staticmethod
    def read(settings: Rows) -> "BasketSettings":
        return BasketSettings(*next(settings.tuples()))

    def as_rows(self) -> Rows:
        return Rows.of([Column(name, VARCHAR) for name in self._fields], [from_texts([text]) for text in self])

    def items(self, command: Command, source: Source, wide_list: Callable[[], str] = str) -> Selection:
        """The items of new rows, unless the statement has an OF. `wide_list` gives SQL for those of a wide row."""
        if "of" in command.clauses or (self.shape == "long") != ("group_by" in command.clauses):
            return NOTHING
        try:
            if self.shape != "wide":
                return source.stored_selection(self.select_list) if self.select_list else NOTHING
            select_list = wide_list()
            return Selection(Query(select_list), source.context.database.describe(source.select(select_list)))
        except SettingError:
            raise
        except Error as error:
            hint = f"the model was learnt OF {self.select_list}; name the items here with OF"
            raise Error(error.message, hint, error.span) from None
