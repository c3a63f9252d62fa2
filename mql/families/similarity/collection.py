"""Series in memory, as the kernels read them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mql.data.rows import Rows
from mql.kernels.job import Array
from mql.kernels.series.model import WindowRuns

if TYPE_CHECKING:
    from mql.kernels.series.rtree_index import Boxes, RTreeIndex

_MOST_VIEWS = 4


@dataclass
class Windows:
    """A collection as one kind of query sees it, with what earlier such queries have built."""

    runs: WindowRuns
    count: int
    series_left_out: int
    index: "RTreeIndex | None" = None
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

    def series_at(self, positions: Array) -> Array:
        return np.searchsorted(self.starts, positions, side="right") - 1

    def windows(self, length: int, whole: bool, normalize: bool) -> Windows:
        view = self._views.pop((length, whole, normalize), None)
        if view is None:
            runs, lengths = WindowRuns.of(self.starts, length, whole), np.diff(self.starts)
            left_out = np.count_nonzero(lengths != length if whole else lengths < length)
            view = Windows(runs, int(runs.sizes.sum()), int(left_out))
        self._views = dict([*self._views.items(), ((length, whole, normalize), view)][-_MOST_VIEWS:])
        return view
