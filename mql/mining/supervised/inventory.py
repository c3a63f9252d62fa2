"""From rows as they are read, the target first and then the attributes, to their schema and their examples."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.workspace import Workspace
from mql.data.arrow import to_numpy, whole
from mql.data.rows import Rows
from mql.data.types import VARCHAR, Column, SqlType
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.schema import Attribute, Schema


class Inventory(NamedTuple):
    # The rows whose target is known, their bytes, and the other rows.
    size: int
    nbytes: int
    unknown: int
    # For each column: its distinct texts, or whether a number is NaN.
    columns: list[pa.Array | bool]

    @staticmethod
    def of(table: pa.Table, attributes: Sequence[Attribute]) -> "Inventory":
        known = with_target(table)
        kinds = ["number" if pa.types.is_floating(table.column(0).type) else "text", *(one.kind for one in attributes)]
        columns = [
            pc.unique(column)
            if kind in ("text", "boolean")
            else kind == "float" and bool(pc.any(pc.is_nan(column)).as_py())
            for kind, column in zip(kinds, known.columns, strict=False)
        ]
        return Inventory(len(known), known.nbytes, len(table) - len(known), columns)

    def merged(self, other: "Inventory") -> "Inventory":
        columns = [
            one | two if isinstance(one, bool) else pc.unique(pa.concat_arrays([one, two]))
            for one, two in zip(self.columns, other.columns, strict=True)
        ]
        return Inventory(self.size + other.size, self.nbytes + other.nbytes, self.unknown + other.unknown, columns)


class Decoder(NamedTuple):
    schema: Schema
    # The classes as text.
    labels: pa.Array | None

    @staticmethod
    def of(workspace: Workspace, inventory: Inventory, attributes: Sequence[Attribute], kind: SqlType) -> "Decoder":
        (labels, *columns), completed = inventory.columns, []
        for attribute, found in zip(attributes, columns, strict=True):
            if isinstance(found, bool):
                completed.append(attribute.within("nullif({}, 'NaN')") if found else attribute)
            else:
                known = found.drop_null()
                completed.append(attribute._replace(categories=known.take(pc.sort_indices(known))))
        if isinstance(labels, bool):
            return Decoder(Schema(completed, None), None)
        texts = workspace.view(Rows.of([Column("text", VARCHAR)], [labels]))
        classes = workspace.database.run(f"SELECT text::{kind.sql} AS class, text FROM ({texts}) ORDER BY 1 ASC")
        return Decoder(Schema(completed, classes.select([0])), whole(classes.table["text"]))

    def examples(self, table: pa.Table) -> Examples:
        labels, *columns = with_target(table).columns[: 1 + len(self.schema.attributes)]
        targets = labels if self.labels is None else pc.index_in(labels, value_set=self.labels)
        return Examples(self.schema, self.schema.encode(columns), to_numpy(targets))


def with_target(table: pa.Table) -> pa.Table:
    return table.filter(table.column(0).is_valid()) if table.column(0).null_count else table
