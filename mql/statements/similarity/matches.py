"""Matches as rows: nearest first, with their keys, times and points."""

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy, to_numpy
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, Column
from mql.kernels.job import Array
from mql.kernels.series.model import Matches
from mql.plan.context import Context
from mql.plan.source import beside
from mql.statements.similarity.collection import Collection
from mql.statements.similarity.shapes import POINTS, Shape

_POINTS_PER_CHUNK = 1 << 24


class MatchTable:
    def __init__(self, context: Context, shape: Shape, length: int, whole: bool) -> None:
        self._context, self._length, self._whole = context, length, whole
        own = [Column("distance", DOUBLE)]
        if not whole:
            own += [
                Column("start", BIGINT),
                *(Column(name, shape.time) for name in ("start_at", "end_at") if shape.time),
            ]
        self.columns = [*beside(shape.keys, own, context), *own, POINTS]

    def rows(self, collection: Collection, matches: Matches, reach: int, most: int) -> Rows:
        """With a `reach`, only distinct matches. If `most` is not 0, only so many."""
        series = np.searchsorted(collection.starts, matches.positions, side="right") - 1
        order = np.lexsort((matches.positions, self._tie_ranks(collection, matches, series), matches.distances))
        if reach:
            from mql.kernels.series.distinct import distinct_matches

            # Spacing the series apart keeps a match from hiding one in the next series.
            order = order[distinct_matches(self._context.job, (matches.positions + series * reach)[order], reach)]
        order = order[: most or None]
        (positions, distances), series = matches.take(order), series[order]
        self._context.job.check_memory(8 * len(order) * (self._length + 8), "narrow WITHIN, or add a LIMIT")

        arrays = [*(key.take(from_numpy(series)) for key in collection.keys.table.columns), from_numpy(distances)]
        if not self._whole:
            arrays.append(from_numpy(positions - collection.starts[series] + 1))
            if collection.times is not None:
                arrays += [collection.times.take(from_numpy(positions + at)) for at in (0, self._length - 1)]
        return Rows.of(self.columns, [*arrays, self._points(collection.values, positions)])

    def _tie_ranks(self, collection: Collection, matches: Matches, series: Array) -> Array:
        """Equal distances go by the series' keys, then by the points, so that the order of rows plays no part."""
        _, groups, sizes = np.unique(matches.distances, return_inverse=True, return_counts=True)
        tied = np.flatnonzero(sizes[groups] > 1)
        involved, first, places = np.unique(series[tied], return_index=True, return_inverse=True)
        ranks = np.zeros(len(series), np.int64)
        if len(involved) > 1:
            keys = [key.take(from_numpy(involved)) for key in collection.keys.table.columns]
            points = self._points(collection.values, matches.positions[tied[first]])
            numbered = Rows.of(
                [*collection.keys.columns, POINTS, Column("place", BIGINT)],
                [*keys, points, from_numpy(np.arange(len(involved)))],
            )
            ordered = self._context.database.run(self._context.workspace.view(numbered), " ORDER BY ALL ASC")
            ranks[tied] = np.argsort(to_numpy(ordered.table.columns[-1]))[places]
        return ranks

    def _points(self, values: Array, positions: Array) -> pa.ChunkedArray:
        length, chunks = self._length, []
        step = max(1, _POINTS_PER_CHUNK // length)
        for start in range(0, len(positions), step):
            windows = np.lib.stride_tricks.sliding_window_view(values, length)[positions[start : start + step]]
            offsets = np.arange(len(windows) + 1, dtype=np.int32) * length
            chunks.append(pa.ListArray.from_arrays(from_numpy(offsets), from_numpy(windows.ravel())))
        return pa.chunked_array(chunks, pa.list_(pa.float64()))
