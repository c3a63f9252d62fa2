"""Whether a source of baskets is long, a list a row or wide, and which of its columns hold the items."""

from collections.abc import Sequence

from mql.data.query import quoted
from mql.data.types import VARCHAR, Column
from mql.errors import Error
from mql.inputs.baskets.filtering import WrittenItems
from mql.inputs.source import Selection, Source, item_lists, named_beside_stars
from mql.syntax.tree import Command, Sql
from mql.wording import listing


class BasketLayout:
    def __init__(
        self, command: Command, source: Source, items: Selection, traits: Sequence[Sql], has_parallel_list: bool
    ) -> None:
        """`items` stands in for a missing OF. A default OF passes over the columns of the traits and of MEASURE."""
        self._source, self._stored_default = source, ""
        self.groups = source.group_keys(command)
        self.written = written = WrittenItems(command, source)
        items = written.selection() if written.entries else items
        is_starred, columns = not items.explicit, items.columns or source.columns_not_in([])
        measured = {name for part in command.parts("measure") for name in part.names()}
        lists = item_lists(columns) if items.columns else _default_lists(columns, measured, has_parallel_list)
        if self.groups.columns:
            self.shape, self.description = "long", f"long, by {listing(key.name for key in self.groups.columns)}"
            self.items = items if items.columns else self._default_of_long(command, traits)
        elif len(lists) == 1 and len(items.columns) <= 1:
            self.shape, self.description = "list", "a list a row"
            self.items = items if items.columns else source.named(lists)
            # New rows come without MEASURE to tell their lists apart.
            self._stored_default = quoted(lists[0].name) if lists != item_lists(columns) else ""
        else:
            self.shape = self.description = "wide"
            if not columns:
                raise Error("the source has no column but its keys", "name the items with OF")
            self.items = items if items.columns else source.named(columns)
            is_starred = not self.items.explicit

        named, passed_over = named_beside_stars(written.values), set(source.index_names)
        if self.shape == "wide" or (self.shape == "long" and written.entries):
            passed_over |= {name for trait in traits for name in trait.names()}
        if self.shape == "wide" and is_starred:
            passed_over |= measured
            source.note_index(used=named)
        taken = {key.name.lower() for key in self.groups.columns} | source.partition_names | (passed_over - named)
        fields = self.items.fields("item")
        # Of the fields that hold items, among the columns that OF selects.
        self.places = [at for at, field in enumerate(fields) if not (is_starred and field.name.lower() in taken)]
        self.fields = [fields[at] for at in self.places]
        if not self.fields:
            raise Error("OF leaves no column but the keys", "name the items with OF")
        kind = self.fields[0].type if len(self.fields) == 1 and self.shape != "wide" else VARCHAR
        # Whether each row has a list of items, and the type that the source gives an item.
        self.holds_lists, self.given_type = kind.is_list, kind.element if kind.is_list else kind

    def default_select_list(self) -> str:
        """The default OF, spelt out so that it needs no other clause. Empty if OF was written, or `*` will do."""
        if self.written.entries:
            return ""
        if self.shape != "wide":
            return quoted(self.fields[0].name)
        others = [quoted(column.name) for at, column in enumerate(self.items.columns) if at not in self.places]
        return f"* EXCLUDE ({', '.join(others)})" if others else ""

    def kept_select_list(self) -> str:
        """What a model stores to find the items of new rows. Empty for the default OF."""
        return self.written.kept() if self.written.entries else self._stored_default

    def _default_of_long(self, command: Command, traits: Sequence[Sql]) -> Selection:
        source = self._source
        used = [part for name in ("group_by", "sequence_by", "measure") for part in command.parts(name)]
        others = source.columns_not_in([*used, *traits]) or source.columns_not_in(used)
        named = [column for column in source.columns if column.name.lower() in {"item"} - source.index_names]
        chosen = named[:1] or others
        if len(chosen) != 1:
            candidates = listing(column.name for column in chosen or source.columns)
            hint = f"name it with OF; the candidates are {candidates}"
            raise Error("it is not clear which column holds the items", hint)
        return source.named(chosen)


def _default_lists(columns: Sequence[Column], measured: set[str], has_parallel_list: bool) -> list[Column]:
    """The lists that may hold the items. MEASURE can name that list too, as in MEASURE len(products)."""
    if lists := item_lists([column for column in columns if column.name.lower() not in measured - {"items"}]):
        return lists
    lists = item_lists(columns)
    return [one for one in lists if not one.type.element.is_number] or (lists if has_parallel_list else [])
