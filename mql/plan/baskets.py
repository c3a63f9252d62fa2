"""Baskets as a statement's input, from a long, a list or a wide source."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, to_numpy
from mql.data.query import literal
from mql.data.types import VARCHAR
from mql.errors import Error
from mql.kernels.itemsets.model import Baskets
from mql.plan.context import Context
from mql.plan.items import Vocabulary, encode, item_type, select_items
from mql.plan.options import Option, Options, whole
from mql.plan.source import Field, Selection, Source
from mql.plan.wide import read_wide, text_of
from mql.syntax.tree import Command
from mql.wording import counted, listing

BINS = Option("BINS", whole(2, 1000), "the ranges that a numeric column of a wide source is cut into", 3)


class BasketData(NamedTuple):
    baskets: Baskets
    vocabulary: Vocabulary


class BasketInput:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._context = context
        source = self._source = Source.of(command, options, context)
        keys, items = source.group_keys(command), source.selection(command.parts("of"))
        lists = [column for column in items.columns or source.columns if column.type.is_list]
        self._read: Callable[[], BasketData]
        if keys.columns:
            starred = not items.explicit
            items = items if items.columns else self._default_items(command)
            self._fields = [field for field in items.fields("item") if not (starred and _is_key(field, keys))]
            shape, self._read = f"long, by {listing(key.name for key in keys.columns)}", lambda: self._long(keys, items)
        elif len(lists) == 1 and len(items.columns) <= 1:
            items = items if items.columns else source.named(lists)
            shape, self._read = "a list a row", lambda: self._lists(items)
        else:
            items = items if items.columns else source.named(source.columns)
            shape, self._read = "wide", lambda: BasketData(*read_wide(source, items, options["BINS"]))
        if shape != "wide" and "BINS" in options.spans:
            hint = "leave out BINS, or cut the values yourself in OF"
            raise Error("BINS applies only to a wide source", hint, options.spans["BINS"])

        fields = self._fields if keys.columns else items.fields("item")
        if not fields:
            raise Error("OF leaves no column but the keys", "name the items with OF")
        kind = fields[0].type
        self.item_type = (
            VARCHAR if shape == "wide" or len(fields) > 1 else item_type(kind.element if kind.is_list else kind)
        )
        names = listing(field.name for field in fields)
        self._step = context.step("baskets", f"{names} from {source.description} ({shape})")

    def read(self) -> BasketData:
        with self._step.timed():
            data = self._read()
        self._step.rows = data.baskets.size
        if self.item_type.id == "varchar":
            self._note_look_alikes(data.vocabulary)
        return data

    def _default_items(self, command: Command) -> Selection:
        others = self._source.columns_not_in(command.parts("group_by"))
        chosen = [column for column in self._source.columns if column.name.lower() == "item"][:1] or others
        if len(chosen) != 1:
            candidates = chosen or self._source.columns
            hint = f"name it with OF; the candidates are {listing(column.name for column in candidates)}"
            raise Error("it is not clear which column holds the items", hint)
        return self._source.named(chosen)

    def _long(self, keys: Selection, items: Selection) -> BasketData:
        fields, key_names = self._fields, [key.alias for key in keys.fields("key")]
        if len(fields) > 1:
            labelled = (
                f"{literal(field.name + '=')} || {text_of(field.alias, field.type.is_float)}" for field in fields
            )
            gathered = f"flatten(list([{', '.join(labelled)}]))"
        else:
            gathered = f"flatten(list({fields[0].alias}))" if fields[0].type.is_list else f"list({fields[0].alias})"
        unkeyed = " OR ".join(f"{key} IS NULL" for key in key_names)
        table = self._context.database.run(
            f"SELECT left_out, {select_items('items', self.item_type)} "
            f"FROM (SELECT if({unkeyed}, count(*), 0) AS left_out, {gathered} AS items FROM ",
            self._source.select_fields(key=keys, item=items),
            f" GROUP BY {', '.join(key_names)})",
        ).table
        left_out = to_numpy(table.column(0))
        table = table.remove_column(0)
        if left_out.any():
            names = " or ".join(key.name for key in keys.columns)
            self._context.note(f"left out {counted(int(left_out.sum()), 'row')} whose {names} is NULL")
            table = table.filter(from_numpy(left_out == 0))
        return self._encoded(table)

    def _lists(self, items: Selection) -> BasketData:
        selected = select_items(items.fields("item")[0].alias, self.item_type)
        return self._encoded(
            self._context.database.run(f"SELECT {selected} FROM ", self._source.select_fields(item=items)).table
        )

    def _encoded(self, table: pa.Table) -> BasketData:
        self._context.job.check_memory(table.nbytes, "mine fewer rows")
        starts, codes, vocabulary = encode(table, self.item_type)
        return BasketData(Baskets.of(starts, codes), vocabulary)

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


def _is_key(field: Field, keys: Selection) -> bool:
    return any(field.name == key.name for key in keys.columns)
