"""Reading rows whose first column is the target: all at once, or in shards."""

from collections.abc import Sequence

import numpy as np

from mql.data.arrow import to_numpy
from mql.data.query import Query
from mql.data.rows import Rows
from mql.data.types import SqlType
from mql.execution.dataset import Dataset
from mql.inputs.partitions import PartitionKeys, Partitions
from mql.inputs.source import Source, shards_of
from mql.mining.supervised.inventory import Inventory, with_target
from mql.mining.supervised.schema import Attribute
from mql.mining.supervised.sharded import GROWTH
from mql.wording import counted


def target_input(value: str, kind: SqlType, is_regression: bool) -> str:
    """SQL for a target as a finite double, or as the text of its class. NULL if it is unknown."""
    if is_regression:
        return f"if(isfinite({value}::DOUBLE), {value}::DOUBLE, NULL)"
    return f"(nullif({value}, 'nan') + 0)::VARCHAR" if kind.is_float else f"{value}::VARCHAR"


def with_known_target(source: Source, name: str, partitions: Partitions, rows: Rows) -> tuple[Partitions, Rows]:
    """Leave out the rows whose first column is NULL, and the partitions that have no others."""
    if not (unknown := rows.table.column(0).null_count):
        return partitions, rows
    _note_unknown(source, name, unknown)
    known = to_numpy(rows.table.column(0).is_valid())
    return partitions.where(known), rows.take(np.flatnonzero(known))


def read_in_shards(source: Source, select_list: str, rows: Query) -> Dataset | None:
    """The keys of the partitions come last. None if the rows fit in memory."""
    keys = [field.alias for field in source.partition.fields("part")]
    return shards_of(source, f"SELECT {', '.join([select_list, *keys])} FROM ", rows, growth=GROWTH)


def take_stock(
    source: Source, name: str, shards: Dataset, attributes: Sequence[Attribute]
) -> tuple[Inventory, PartitionKeys]:
    inventory = shards.fold("listing classes", lambda _, table: Inventory.of(table, attributes), Inventory.merged)
    _note_unknown(source, name, inventory.unknown)
    count = len(source.partition.columns)
    return inventory, PartitionKeys.of(source.context.workspace, shards, count, with_target, inventory.size)


def _note_unknown(source: Source, name: str, rows: int) -> None:
    if rows:
        source.context.note(f"left out {counted(rows, 'row')} whose {name} is NULL or not finite")
