"""FIND MOTIFS and FIND DISCORDS."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import from_numpy, list_array
from mql.data.rows import Rows
from mql.data.scratch import Scratch
from mql.data.types import Column
from mql.errors import Error
from mql.execution.placement import beyond_memory
from mql.families.similarity.discovery_charts import ProfileChartData
from mql.families.similarity.layout import LongLayout, SeriesArrays
from mql.families.similarity.matches import MatchTable, ranks_of
from mql.families.similarity.operator import check_sample, radius_of
from mql.families.similarity.reading import read_series, stored_series
from mql.families.similarity.sources import series_source
from mql.families.similarity.spec import POINTS
from mql.inputs.source import beside
from mql.kernels.job import Array
from mql.kernels.series.model import Matches
from mql.syntax.tree import Command
from mql.wording import counted

if TYPE_CHECKING:
    from mql.kernels.series.motifs import WindowPairs

_FEWER_POINTS = "choose fewer points with WHERE, or average them over longer steps in a subquery"
# The doubles and integers that are held for each point: for any search, for each channel, and for each thread.
_WORDS, _CHANNEL_WORDS, _THREAD_WORDS = 18, 8, 3


class Discover:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._context, self._discords = context, command.name == "find_discords"
        self._noun = "discord" if self._discords else "motif"
        self._length, self._normalize = options["LENGTH"], options["NORMALIZE"]
        if self._length is None:
            raise Error("the statement needs a LENGTH", "give the points in a window, as in WITH LENGTH 24")
        if not {"within", "limit"} & command.clauses.keys():
            hint = "write LIMIT 3 for the first three" + ("" if self._discords else ", or WITHIN 2.5 for all so close")
            raise Error(f"the statement needs {'a LIMIT' if self._discords else 'a WITHIN or a LIMIT'}", hint)
        check_sample(command, options)
        self._radius = radius_of(command, context)
        self._source = series_source(command, options, context)
        source, select = self._source.source, self._source.select
        source.placement.require_local(
            f"{self._noun}s need all the series at once, and MQL does not collect a Spark table's rows",
            "write the series to Parquet with Spark, and name those files in FROM",
        )
        self._partition_count = len(source.partition.columns)
        self._table = table = MatchTable.of(context, select, self._length, whole=False)
        # The nearest window is of the same partition, so those keys are not repeated.
        start = table.key_count + 1
        self._others = [*range(self._partition_count, table.key_count), *range(start, start + 1 + bool(select.time))]
        others = [Column(f"other_{table.columns[at].name}", table.columns[at].type) for at in self._others]
        keys = beside(table.columns[: table.key_count], others, context)
        self.columns = [*keys, *table.columns[table.key_count :], *others]
        self.chart_data: ProfileChartData | None = None

        self._result_clauses = clauses = ResultClauses(command, context, self.columns)
        is_ranked = clauses.is_ordered_by("distance", descending=self._discords)
        self._wanted = clauses.wanted if is_ranked and len(clauses.order_terms()) < 2 else None
        if not is_ranked and clauses.limit is not None and "within" not in command.clauses:
            context.note(
                f"ORDER BY sorts all the {self._noun}s before LIMIT counts; to sort only the best, "
                "put the statement in a subquery, and ORDER BY outside it"
            )
        self._read_step = context.step("series", self._source.description)
        terms = [f"windows of {counted(self._length, 'point')}", "Euclidean"]
        terms += ["normalised"] if self._normalize else []
        terms += [f"within {self._radius:g}"] if math.isfinite(self._radius) else []
        terms += [f"the first {self._wanted}"] if self._wanted else []
        context.step("compare", ", ".join(terms))
        self._search_step = context.step("search", "matrix profile")
        clauses.explain()

    def run(self) -> Rows:
        with self._read_step.timed():
            arrays = self._arrays()
            packed = _packed(self._context.workspace, arrays, self._partition_count, self._length)
        self._read_step.rows = len(arrays.starts) - 1
        if short := np.count_nonzero(np.diff(arrays.starts) < self._length):
            self._context.warn(f"passed over {short:,} series shorter than LENGTH {self._length}")
        windows = int(np.maximum(np.diff(arrays.stretches) - self._length + 1, 0).sum())
        if spoilt := windows - packed.windows(self._length):
            self._context.warn(f"passed over {spoilt:,} of {counted(windows, 'window')}, for a NULL, NaN or infinity")
        with self._search_step.timed():
            rows = self._search(arrays, packed) if len(packed.origins) else self._context.database.no_rows(self.columns)
        return self._result_clauses.arrange(rows)

    def _arrays(self) -> SeriesArrays:
        context, source = self._context, self._source
        if source.stored:
            arrays = stored_series(context, source.stored).arrays
        else:
            # Sorting the rows would take long, so those that are plainly too many are refused first.
            if excess := beyond_memory(context.workspace, source.select.rows, growth=1):
                is_long = isinstance(source.select.layout, LongLayout)
                context.job.check_memory(8 * _WORDS * excess[0] if is_long else excess[1], _FEWER_POINTS)
            arrays = read_series(context, source.select, source.source).arrays
        if arrays is None:
            message = f"{self._noun}s need all the series in memory, and these take over a quarter of memory_limit"
            raise Error(message, f"{_FEWER_POINTS}; or SET memory_limit higher", code="memory")
        words = _WORDS + _CHANNEL_WORDS * len(arrays.channels) + _THREAD_WORDS * context.job.threads
        context.job.check_memory(8 * words * arrays.channels.shape[1], _FEWER_POINTS)
        return arrays

    def _search(self, arrays: SeriesArrays, packed: "_Packed") -> Rows:
        """The rows that pass HAVING, in order."""
        from mql.kernels.series.matrix_profile import MatrixProfile
        from mql.kernels.series.motifs import Ranking

        job, clauses, origins = self._context.job, self._result_clauses, packed.origins
        values = np.ascontiguousarray(arrays.channels.take(origins, axis=1), float)
        profile = MatrixProfile(job, values, packed.runs, packed.partitions, self._length, self._normalize)
        ranking = Ranking(job, profile, self._discords)
        wanted = asked = len(origins) if self._wanted is None else min(self._wanted, len(origins))
        while True:
            found = ranking.first(asked, self._radius)
            found = found._replace(positions=origins[found.positions], nearest=origins[found.nearest])
            rows = self._rows(arrays, found)
            passing = clauses.places(rows)
            if len(passing) >= wanted or len(rows) < asked:
                break
            asked *= 4  # HAVING has removed some.

        windows = packed.windows(self._length)
        if wanted and not len(rows) and math.isinf(self._radius):
            self._context.note("no window has another to be compared with; a shorter LENGTH may help")
        self._search_step.rows = len(rows)
        self._search_step.detail += f" of {counted(windows, 'window')}{', pruned' if ranking.is_pruned else ''}"
        shown = passing[clauses.offset : clauses.wanted]
        exact = found.positions[shown][found.distances[shown] == 0]
        if not self._discords and (flat := _count_flat(arrays.channels, exact, self._length)):
            what = f"{counted(flat, 'motif')} in which the values do not change"
            self._context.note(f"found {what}; HAVING distance > 0 passes over all exact repeats")
        distances = np.full(arrays.channels.shape[1], np.nan)
        distances[origins] = ranking.distances()
        self.chart_data = ProfileChartData(
            arrays.starts,
            arrays.stretches,
            arrays.channels,
            self._source.select.channel_names,
            arrays.times,
            distances,
            ranking.is_pruned,
            self._length,
            self._discords,
            found.positions[shown],
            found.nearest[shown],
        )
        return rows.take(passing)

    def _rows(self, arrays: SeriesArrays, found: "WindowPairs") -> Rows:
        own = self._table.rows(self._context.job, arrays, Matches(found.positions, found.distances))
        nearest = Matches(found.nearest, found.distances)
        others = self._table.some_columns(arrays, nearest, arrays.series_at(found.nearest), self._others)
        return Rows.of(self.columns, [*own.columns, *others])


class _Packed(NamedTuple):
    """The unbroken runs of finite values that hold a window, end to end in the order of their series' keys."""

    # Where each point came from.
    origins: Array
    # Where each run and each partition begins, and the end.
    runs: Array
    partitions: Array

    def windows(self, length: int) -> int:
        return len(self.origins) - (len(self.runs) - 1) * (length - 1)


def _count_flat(channels: Array, positions: Array, length: int) -> int:
    if not len(positions):
        return 0
    changes = np.append(0, np.cumsum((channels[:, 1:] != channels[:, :-1]).any(axis=0)))
    return int(np.count_nonzero(changes[positions] == changes[positions + length - 1]))


def _packed(scratch: Scratch, arrays: SeriesArrays, partition_count: int, length: int) -> _Packed:
    from mql.kernels.links import ranges

    is_finite = np.asarray(np.isfinite(arrays.channels).all(axis=0))
    cuts = np.union1d(arrays.stretches, np.flatnonzero(np.diff(is_finite)) + 1)
    kept = np.flatnonzero((np.diff(cuts) >= length) & is_finite[cuts[:-1]])
    series = arrays.series_at(cuts[kept])
    order = np.argsort(_series_ranks(scratch, arrays)[series], kind="stable")
    firsts, sizes = cuts[kept[order]], np.diff(cuts)[kept[order]]
    runs, begins = np.append(0, np.cumsum(sizes)), np.zeros(1, np.int64)
    if partition_count:
        partitions = ranks_of(scratch, arrays.keys.select(range(partition_count)))[series[order]]
        begins = np.flatnonzero(np.diff(partitions, prepend=-1))
    return _Packed(ranges(firsts, sizes), runs, np.append(runs[begins], runs[-1]))


def _series_ranks(scratch: Scratch, arrays: SeriesArrays) -> Array:
    """By their keys, and if need be by their points, so that the order of the source's rows decides no tie."""
    keys, count = arrays.keys, len(arrays.starts) - 1
    ranks = ranks_of(scratch, keys) if keys.columns else np.zeros(count, np.int64)
    if len(np.unique(ranks)) == count:
        return ranks
    lists: list[pa.Array] = [list_array(arrays.starts, from_numpy(one.astype(float))) for one in arrays.channels]
    return ranks_of(scratch, Rows.of([*keys.columns, *[POINTS] * len(lists)], [*keys.table.columns, *lists]))
