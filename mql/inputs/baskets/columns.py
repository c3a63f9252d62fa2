"""From blocks of a wide source to baskets. The blocks stay columns, so no query need name each of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import taken, to_numpy
from mql.data.query import Query
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import Column
from mql.execution.dataset import Dataset
from mql.inputs.baskets.dataset import BasketBlock
from mql.inputs.baskets.gathering import Gathered
from mql.inputs.baskets.layout import BasketLayout
from mql.inputs.baskets.one_hot import is_plain
from mql.inputs.baskets.wide import choose_over_blocks, read_one_hot_frame, read_wide
from mql.inputs.partitions import Partitions, sorted_by_keys
from mql.inputs.source import Field, Selection, Source


class ColumnGathering:
    def __init__(
        self,
        source: Source,
        layout: BasketLayout,
        leading: Mapping[str, Selection],
        kept: Sequence[Field],
        bins: int,
        rows: Query,
        dataset: Dataset,
    ) -> None:
        """The dataset is of `rows`, which have the `leading` selections and then the items. `kept` are some keys."""
        self._source, self._written, self._bins = source, layout.written.values, bins
        own = {prefix: selection.fields(prefix) for prefix, selection in leading.items()}
        before = [field for some in own.values() for field in some]
        places = {field.alias: at for at, field in enumerate(before)}
        places |= {field.alias: len(before) + at for field, at in zip(layout.fields, layout.places, strict=True)}
        self._partition, self._keys, self._traits, self._carried, self._items = (
            [places[field.alias] for field in some]
            for some in (own["part"], kept, own["trait"], own["carried"], layout.fields)
        )

        def collated(fields: Sequence[Field]) -> list[Field]:
            return [
                one._replace(type=dataset.columns[places[one.alias]].type) if one.type.is_text else one
                for one in fields
            ]

        def rows_of(fields: Sequence[Field]) -> Query:
            return Query(
                f"(SELECT {', '.join(f'#{places[alias] + 1} AS {alias}' for *_, alias in fields)} FROM (", rows, "))"
            )

        self._fields, self._partition_fields, self._chosen = collated(layout.fields), collated(own["part"]), None
        if dataset.block_count > 1:
            blocks = source.context.job.through("looking at the columns", dataset.stream(), dataset.block_count)
            items = (block.select(self._items) for block in blocks)
            self._chosen = choose_over_blocks(source, items, rows_of, self._fields, self._written, bins)

    def read(self, site: Workspace, table: pa.Table) -> Gathered:
        site.job.check_memory(table.nbytes, "mine fewer rows or columns")
        partitions, table = self._by_partition(site, table)
        items = table.select(self._items)
        baskets, vocabulary = read_wide(self._source, items, self._fields, self._written, self._bins, self._chosen)
        keys, traits = (table.select(places).columns for places in (self._keys, self._traits))
        block = BasketBlock(baskets, len(vocabulary), keys, traits=traits)
        for place in self._carried:
            block = block.carrying(to_numpy(table.column(place)), np.diff(baskets.starts))
        return Gathered(block, vocabulary, partitions)

    def _by_partition(self, site: Workspace, table: pa.Table) -> tuple[Partitions, pa.Table]:
        if not self._partition:
            return Partitions(NO_ROWS, [0, len(table)]), table
        keys = [Column(alias, kind) for _, kind, alias in self._partition_fields]
        partitions, places = sorted_by_keys(site, Rows(keys, table.select(self._partition)))
        return partitions, taken(table, places)


def plain_frame(source: Source, layout: BasketLayout) -> Any:
    """The items' columns as a pandas frame, if they are a registered one's, and all are numbers or truth values."""
    frame = source.frame_of(layout.items) if all(map(is_plain, layout.fields)) else None
    return frame if frame is None or len(layout.places) == frame.shape[1] else frame.iloc[:, layout.places]


def gather_one_hot_frame(source: Source, layout: BasketLayout, frame: Any) -> Gathered | None:
    if not (read := read_one_hot_frame(source, frame, layout.fields, layout.written.values)):
        return None
    baskets, vocabulary = read
    return Gathered(BasketBlock(baskets, len(vocabulary)), vocabulary, Partitions(NO_ROWS, [0, len(frame)]))
