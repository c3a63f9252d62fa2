"""FIND ... NEAR EACH: a search for every row of a query, in one reading of the source."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import to_numpy
from mql.data.rows import Rows
from mql.errors import Error
from mql.families.similarity.charts import EachChartData
from mql.families.similarity.matches import MatchTable
from mql.families.similarity.operator import Find, SeriesSearch, hinting
from mql.families.similarity.queries import Queries, QueryGroup, QuerySource, by_point, counted_queries
from mql.families.similarity.reading import Series
from mql.families.similarity.sources import series_source
from mql.inputs.source import beside
from mql.syntax.tree import Command
from mql.wording import counted

if TYPE_CHECKING:
    from mql.families.similarity.search import Finder, SearchCounts

_OWN_MATCH = "HAVING filters after TOP, so write TOP 2 to pass over each query's match with itself"


def find(command: Command, options: Options, context: Context) -> "Find | FindEach":
    return (FindEach if "near_each" in command.clauses else Find)(command, options, context)


class FindEach(SeriesSearch):
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        super().__init__(command, options, context)
        (written,), self._top = command.parts("near_each"), options["TOP"] or 0
        if not self._top and "within" not in command.clauses:
            hint = "write WITH TOP 10 for each query's 10 nearest, or WITHIN 2.5 for all matches within a distance"
            hint += "; LIMIT counts the rows of all queries together" if "limit" in command.clauses else ""
            raise Error("NEAR EACH needs a WITHIN or a TOP", hint, command.clauses["near_each"].span)
        self._near_span, self._queries = written.span, QuerySource(written, context)
        self._source = series_source(command, options, context)
        self._table = MatchTable.of(context, self._source.select, 0, self._whole)
        self._partition_keys = len(self._source.source.partition.columns)
        own = beside(self._table.columns, self._queries.keys, context)
        self.columns = [*own[: self._partition_keys], *self._queries.keys, *own[self._partition_keys :]]
        self._result_clauses = ResultClauses(command, context, self.columns)
        self.chart_data: EachChartData | None = None

        self._query_step = context.step("queries", self._queries.description)
        self._read_step = context.step("series", self._source.description)
        terms = self._terms(None) + ([f"the nearest {self._top} for each"] if self._top else [])
        context.step("compare", ", ".join(terms))
        self._search_step = context.step("search", "R-tree" if self._method == "INDEX" else "scan")
        self._result_clauses.explain()

    def run(self) -> Rows:
        with self._query_step.timed():
            queries = self._queries.read()
        self._query_step.rows = sum(len(group.numbers) for group in queries.groups)
        names = self._source.select.channel_names
        self.chart_data = EachChartData(queries.keys, queries.points_of, self._options["NORMALIZE"], names)
        if not queries.groups:
            return self._result_clauses.arrange(self._context.database.no_rows(self.columns))

        with self._read_step.timed():
            series = self._series(queries.groups[0].points.shape[1])
        if series.description:
            self._read_step.detail += f", {series.description}"
        with self._search_step.timed(), hinting("add or narrow WITHIN, add or lower TOP, or give fewer queries"):
            found = self._search(queries, series)

        rows = self._result_clauses.filter(found)
        if self._top == 1 and len(rows) < len(found):
            # In a self-join each query has an exact match. A copy of it may stay, as may other partitions' rows.
            exact = _exact_matches(found)
            if exact >= min(self._query_step.rows, len(found)) and 2 * _exact_matches(rows) <= exact:
                self._context.note(_OWN_MATCH)
        return self._result_clauses.arrange(rows)

    def _search(self, queries: Queries, series: Series) -> Rows:
        from mql.families.similarity.join import EachFinder

        finder = EachFinder([(group, self._finder(group, series)) for group in queries.groups], self._partition_keys)
        numbers, rows, counts = finder.find(self._context.workspace, series)
        self._report(queries, list(counts), len(rows))
        own, at = rows.columns, self._partition_keys
        return Rows.of(self.columns, [*own[:at], *queries.keys.take(numbers).table.columns, *own[at:]])

    def _finder(self, group: QueryGroup, series: Series) -> "Finder":
        from mql.families.similarity.search import Finder

        length, is_kept = group.points.shape[-1], bool(series.arrays and self._source.stored)
        table = replace(self._table, length=length)
        query = self._query_of(by_point(group.points[0]))
        return Finder(query, self._method, is_kept, table, self._exclusion(length), self._top, with_ties=False)

    def _report(self, queries: Queries, counts: list["SearchCounts"], found: int) -> None:
        series, sizes = counts[0].series, [len(group.numbers) for group in queries.groups]
        left_out = [own.left_out for own in counts]
        # A whole series fits one length at most, and the shortest query has windows in the most series.
        if passed := series - sum(series - own for own in left_out) if self._whole else min(left_out):
            why = "of another length than" if self._whole else "shorter than"
            which = f"the queries, which have {counted(queries.groups[0].points.shape[-1], 'point')}"
            self._context.warn(f"passed over {passed:,} series {why} {which if len(counts) == 1 else 'every query'}")
        if len(counts) > 1 and (lonely := sum(n for n, own in zip(sizes, left_out, strict=True) if own == series > 0)):
            why = "of a length that no series has" if self._whole else "longer than every series"
            self._context.warn(f"found nothing for {counted_queries(lonely)} {why}")

        pairs = sum(size * own.windows for size, own in zip(sizes, counts, strict=True))
        method = "R-tree" if any(own.indexed for own in counts) else "scan"
        checked = f"{counted(sum(own.candidates for own in counts), 'candidate')} of {pairs:,}"
        self._read_step.rows, self._search_step.rows, self._search_step.method = series, found, method
        self._search_step.detail = f"{method}: {checked}, {found:,} {'match' if found == 1 else 'matches'}"


def _exact_matches(rows: Rows) -> int:
    return int(np.count_nonzero(to_numpy(rows.table["distance"]) == 0))
