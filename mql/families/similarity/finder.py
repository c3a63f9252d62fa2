"""One search, over series in memory, on disk or on Spark. Each part gives its own first rows, and they are merged."""

from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.rows import Rows
from mql.families.similarity.aside import Aside, Stretch
from mql.families.similarity.collection import Collection
from mql.families.similarity.layout import Layout
from mql.families.similarity.matches import FEWER_MATCHES, MatchTable
from mql.families.similarity.reading import Series
from mql.families.similarity.search import Search
from mql.kernels.job import Job, check_memory
from mql.kernels.series.model import Matches, SeriesQuery, nearest_of
from mql.kernels.series.scan import distinct_matches


class Effort(NamedTuple):
    series: int = 0
    left_out: int = 0
    windows: int = 0
    candidates: int = 0
    # The searches that asked an index.
    indexed: int = 0

    def plus(self, other: "Effort") -> "Effort":
        return Effort(*map(add, self, other))


Found = tuple[pa.Table, Effort]


@dataclass(frozen=True)
class Finder:
    question: SeriesQuery
    method: str | None
    is_kept: bool
    table: MatchTable
    # If not 0, a match hides the farther ones that start so near it.
    reach: int
    # If not 0, only the first so many rows; and with `with_ties`, also those that are as near as the last.
    most: int
    with_ties: bool

    def find(self, workspace: Workspace, series: Series, layout: Layout) -> tuple[Rows, Effort]:
        merged = partial(self._merged, workspace.job.memory_limit)
        if isinstance(series, Collection):
            rows, effort = self._among(workspace, series)
        elif isinstance(series, Aside):
            stretches = workspace.job.through("comparing", series.stretches, len(series.stretches))
            rows, effort = reduce(merged, (self._in_stretch(workspace, series, one, layout) for one in stretches))
        else:
            rows, effort = series.fold("comparing", lambda at, shard: self._among(at, layout.collection(shard)), merged)
        return self._first(workspace, rows), effort

    def _among(self, workspace: Workspace, collection: Collection) -> Found:
        matches, effort = self._search(workspace.job, collection)
        # Spacing the series apart keeps a match from hiding one in the next series.
        matches = self._distinct(workspace.job, matches, collection.series_at(matches.positions) * self.reach)
        if self.most and not self.with_ties:
            matches = self.table.first(workspace, collection, matches, self.most)
        return self._first(workspace, self.table.rows(workspace.job, collection, matches)).table, effort

    def _in_stretch(self, workspace: Workspace, aside: Aside, stretch: Stretch, layout: Layout) -> Found:
        if len(stretch.sizes) > 1:
            return self._along(workspace.job, aside, stretch, layout)
        with workspace.inner() as inner:
            return self._among(inner, layout.collection(aside.read(stretch)))

    def _along(self, job: Job, aside: Aside, stretch: Stretch, layout: Layout) -> Found:
        """A match may hide one in another piece, so the pieces first give only positions, and rows afterwards."""
        length, starts = len(self.question.points), [0, *accumulate(stretch.sizes)]

        def piece(number: int) -> Collection:
            return layout.collection(aside.piece(stretch, number, length - 1), is_piece=True)

        is_left_out = starts[-1] != length if self.question.whole else starts[-1] < length
        parts, effort = [Matches(np.empty(0, np.int64), np.empty(0))], Effort(1, is_left_out)
        for number in range(0 if is_left_out else len(stretch.sizes)):
            (positions, distances), own = self._search(job, piece(number))
            parts.append(Matches(positions + starts[number], distances))
            if self.most:
                parts = [_in_order(nearest_of(parts, self._nearest)).take(self._cut(self._nearest))]
            job.check_memory(64 * sum(len(part.positions) for part in parts), FEWER_MATCHES)
            effort = effort.plus(own._replace(series=0, left_out=0))

        matches = self._distinct(job, nearest_of(parts, 0)).take(self._cut(self.most))
        job.check_memory(8 * len(matches.positions) * (length + 8), FEWER_MATCHES)
        numbers, rows = np.searchsorted(starts, matches.positions, side="right") - 1, []
        for number in np.unique(numbers).tolist() or [0]:
            positions, distances = matches.take(numbers == number)
            shifted = Matches(positions - starts[number], distances)
            rows.append(self.table.rows(job, piece(number), shifted, starts[number]))
        return pa.concat_tables(rows), effort

    @property
    def _nearest(self) -> int:
        return self.most * (2 * self.reach + 1)  # Each distinct match hides at most its neighbours.

    def _cut(self, most: int) -> slice:
        return slice(most if most and not self.with_ties else None)

    def _search(self, job: Job, collection: Collection) -> tuple[Matches, Effort]:
        search = Search(job, collection, self.question, self.method, self.is_kept)
        matches, windows = search.matches(self._nearest), search.windows
        series = len(collection.starts) - 1
        return matches, Effort(series, windows.series_left_out, windows.count, search.candidates, search.used_index)

    def _distinct(self, job: Job, matches: Matches, spacing: np.ndarray | int = 0) -> Matches:
        """Nearest first, and no more than are asked for, with their ties."""
        order = np.lexsort(matches)
        if self.reach:
            order = order[distinct_matches(job, (matches.positions + spacing)[order], self.reach)]
        return nearest_of([matches.take(order)], self.most)

    def _first(self, workspace: Workspace, rows: pa.Table) -> Rows:
        ordered = self.table.in_order(workspace, rows)
        return ordered.slice(0, self._cut(self.most).stop)

    def _merged(self, memory_limit: float, one: Found, other: Found) -> Found:
        rows = pa.concat_tables([one[0], other[0]])
        if self.most:
            nearest = nearest_of([Matches(np.arange(len(rows)), self.table.distances(rows))], self.most)
            rows = Rows(self.table.columns, rows).take(nearest.positions).table
        check_memory(rows.nbytes, memory_limit, FEWER_MATCHES)
        return rows, one[1].plus(other[1])


def _in_order(matches: Matches) -> Matches:
    return matches.take(np.lexsort(matches))
