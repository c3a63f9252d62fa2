"""Series in memory, as the kernels read them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import to_numpy
from mql.data.catalog import Stored
from mql.data.query import Piece
from mql.data.rows import Rows
from mql.kernels.job import Array
from mql.kernels.series.model import Trails
from mql.plan.context import Context
from mql.statements.similarity.shapes import TIMES

if TYPE_CHECKING:
    from mql.kernels.series.rtree_index import Boxes, TrailIndex

_MOST_VIEWS = 4


@dataclass
class Windows:
    """A collection as one kind of query sees it, with what earlier such queries have built."""

    trails: Trails
    count: int
    series_left_out: int
    index: "TrailIndex | None" = None
    sample: "Boxes | None" = None
    # The estimated seconds that an index would have saved so far.
    forgone: float = 0.0


@dataclass
class Collection:
    """Series s is `values[starts[s]:starts[s + 1]]`, with NaN for a gap, and its keys are row s."""

    keys: Rows
    starts: Array
    values: Array
    times: pa.ChunkedArray | None
    _views: dict[tuple[int, bool, bool], Windows] = field(default_factory=dict)

    def windows(self, length: int, whole: bool, normalize: bool) -> Windows:
        view = self._views.pop((length, whole, normalize), None)
        if view is None:
            trails, lengths = Trails.of(self.starts, length, whole), np.diff(self.starts)
            left_out = np.count_nonzero(lengths != length if whole else lengths < length)
            view = Windows(trails, int(trails.sizes.sum()), int(left_out))
        self._views = dict([*self._views.items(), ((length, whole, normalize), view)][-_MOST_VIEWS:])
        return view


def read_collection(context: Context, query: Piece) -> Collection:
    """From a query of keys, points and perhaps times."""
    rows = context.database.run(query)
    context.job.check_memory(2 * rows.table.nbytes, "search fewer series")
    key_count = len(rows.columns) - 1 - (rows.columns[-1].name == TIMES)
    points, *times = rows.table.columns[key_count:]
    starts = np.append(0, np.cumsum(to_numpy(pc.list_value_length(points)), dtype=np.int64))
    values = np.concatenate([np.empty(0), *(to_numpy(chunk.flatten(), np.nan) for chunk in points.chunks)])
    keys = Rows(rows.columns[:key_count], rows.table.select(range(key_count)))
    return Collection(keys, starts, values, pc.list_flatten(times[0]) if times else None)


def stored_collection(context: Context, stored: Stored) -> Collection:
    """Read once and kept, for as long as the series exists and half of memory_limit has room."""
    loaded = context.workspace.state.loaded
    collection = loaded.pop(stored.id, None)
    if collection is None:
        existing = {other.id for other in context.workspace.catalog.all()}
        for gone in loaded.keys() - existing:
            del loaded[gone]
        collection = read_collection(context, f"FROM {stored.table('rows')}")
    loaded[stored.id] = collection
    while sum(kept.values.nbytes for kept in loaded.values()) > context.job.memory_limit / 2:
        del loaded[next(iter(loaded))]
    return collection
