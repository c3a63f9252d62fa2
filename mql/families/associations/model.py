"""Rules as a model: they suggest what a basket lacks, and can be tried or counted again on new baskets."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from operator import add

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import chained, defined, from_numpy, to_numpy, whole
from mql.data.query import Query, quoted
from mql.data.reader import BATCH_ROWS
from mql.data.rows import Rows
from mql.data.types import DOUBLE, VARCHAR, Column
from mql.data.untrusted_sql import check_expressions
from mql.errors import Error
from mql.families.associations.spec import TRIAL_COLUMNS
from mql.inputs.baskets.dataset import BasketBlock, BasketDataset
from mql.inputs.baskets.hierarchy import Ancestry
from mql.inputs.baskets.input import BasketInput, BasketSettings
from mql.inputs.baskets.items import ItemVocabulary, encode, select_items
from mql.inputs.baskets.wide import wide_items_among
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import NOTHING, Source, beside
from mql.kernels.itemsets.model import UNBOUNDED, Baskets
from mql.kernels.job import Array, Job
from mql.kernels.links import Links
from mql.mining.checking import has_nulls, require, require_columns
from mql.mining.models import BoundModel, Fitted
from mql.mining.patterns.batches import PartitionRun, in_runs
from mql.mining.patterns.measures import rule_measures
from mql.mining.patterns.spec import RULE_MEASURES
from mql.syntax.tree import Command
from mql.wording import listing

_ROWS_A_CHUNK = 1 << 15

# Gives the places of some baskets, and columns with a suggestion for each place.
_Suggest = Callable[[Job, BasketBlock], tuple[Array, list[pa.Array]]]


def fitted_rules(result: Rows, command: Command, baskets: BasketInput) -> Fitted:
    parts = {"settings": BasketSettings.of(command, baskets).as_rows()}
    pairs = [Column("item", VARCHAR), Column("ancestor", VARCHAR)]
    parts["ancestors"] = (
        Rows.of(pairs, baskets.ancestry.ancestors.table.columns)
        if baskets.ancestry
        else baskets.source.context.database.no_rows(pairs)
    )
    return Fitted("rules", result, parts)


class RuleModel:
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None:
        self._context, self._rules, self._ancestors = context, part("rows"), part("ancestors")
        self._settings = BasketSettings.read(part("settings"))
        self._item_type = self._rules.columns[0].type.element

    def check(self) -> None:
        (shape, select_list), sides = self._settings, self._rules.select(range(2))
        require(shape in ("long", "list", "wide") and isinstance(select_list, str), "the settings")
        check_expressions(filter(None, [select_list]), count=None)
        require_columns(self._ancestors, [Column("item", VARCHAR), Column("ancestor", VARCHAR)], "the ancestors")
        require_columns(sides, [Column(name, self._item_type.list_of()) for name in ("lhs", "rhs")], "the rules")
        require(Column("confidence", DOUBLE) in self._rules.columns, "the rules")
        confidences = self._rules.table["confidence"]
        require(not has_nulls(confidences) and np.isfinite(to_numpy(confidences)).all(), "the confidences")
        is_odd = "len(rhs) = 0 OR list_unique(lhs || rhs) < len(lhs) + len(rhs)"
        view = self._context.workspace.view(sides)
        require(not self._context.database.fetch(f"FROM ({view}) WHERE {is_odd} LIMIT 1"), "the rules")

    def predict(self, source: Source, command: Command, options: Options) -> BoundModel:
        baskets = self._baskets(source, command, with_keys=True)
        own = [Column("item", self._item_type), Column("confidence", DOUBLE), self._rules.columns[0]]
        columns = with_partition_keys(source, [*beside(baskets.key_columns, own, self._context), *own])

        top = options.get("TOP") or UNBOUNDED

        def run() -> Rows:
            data, suggestions = baskets.read(), self._suggester(top)
            return data.listed("applying rules", suggestions(data.vocabulary), columns)

        def batches(rows: Query, _cut: str) -> Generator[pa.RecordBatch, None, None]:
            job, suggestions, width = self._context.job, self._suggester(top), len(baskets.key_columns)
            with closing(self._context.database.stream(rows, rows=BATCH_ROWS)) as given:
                for batch in given:
                    lists = pa.Table.from_batches([batch]).select(range(width, batch.num_columns))
                    starts, codes, seen = encode(job, lists, self._item_type)
                    places, added = suggestions(seen)(job, BasketBlock(Baskets.of(starts, codes), len(seen)))
                    keys = [key.take(from_numpy(places)) for key in batch.columns[:width]]
                    yield from Rows.of(columns, [*keys, *added]).table.to_batches(BATCH_ROWS)

        rows = None if {"limit", "offset"} & command.clauses.keys() else baskets.row_by_row()
        return BoundModel(columns, run, batches=partial(batches, rows) if rows else None)

    def _suggester(self, top: int) -> Callable[[ItemVocabulary], _Suggest]:
        """From the vocabulary of some baskets to the work on a block of them."""
        from mql.kernels.itemsets.suggestions import RankedRules, suggest

        rules, levels = self._by_confidence()
        lhs, rhs, vocabulary = self._encoded(rules)

        def suggestions(recoded: Array, job: Job, some: BasketBlock) -> tuple[Array, list[pa.Array]]:
            held = Baskets.of(some.baskets.starts, recoded[some.baskets.items])
            basket, item, rule = suggest(job, held, RankedRules(lhs, rhs, levels), len(vocabulary), top).T
            columns = [(vocabulary.values, item), (rules.table["confidence"], rule), (rules.table["lhs"], rule)]
            return basket, job.map("applying rules", lambda own: own[0].take(from_numpy(own[1])), columns)

        return lambda seen: partial(suggestions, vocabulary.recoding(seen.keys))

    def evaluate(self, source: Source, command: Command) -> BoundModel:
        baskets, job = self._baskets(source, command, with_keys=False), self._context.job
        columns = with_partition_keys(source, [*self._rules.columns[:2], *RULE_MEASURES])

        def run() -> Rows:
            from mql.kernels.itemsets.matching import count_in_groups

            data, (lhs, rhs, vocabulary) = baskets.read(), self._encoded(self._rules)
            recoded = data.vocabulary.recoding(vocabulary.keys)
            itemsets = [Baskets.of(starts, recoded[items]) for starts, items in (lhs.joined(rhs), lhs, rhs)]
            partition_count, rule_count, item_count = len(data.entries), len(self._rules), len(data.vocabulary)

            def count(site: Job, some: Baskets, bounds: Array) -> Array:
                return np.array([count_in_groups(site, some, bounds, own, item_count).ravel() for own in itemsets])

            def recount(run: PartitionRun) -> list[pa.Array]:
                both, left, right = run.fold("counting patterns", count, add)
                totals = np.repeat(run.sizes, rule_count) if len(run.sizes) > 1 else int(run.sizes[0])
                return rule_measures(run.data.workspace.job, both, left, right, totals)

            job.check_patterns(partition_count * rule_count, "rules")
            if not (found := in_runs(data, "counting rules", recount, np.full(partition_count, rule_count))):
                return self._context.database.no_rows(columns)
            sides = (_repeated(side, partition_count) for side in self._rules.table.columns[:2])
            keys = data.partitions.lead([rule_count] * partition_count)
            return Rows.of(columns, [*keys, *sides, *map(chained, zip(*found, strict=True))])

        return BoundModel(columns, run)

    def evaluate_suggestions(self, source: Source, command: Command, top: int) -> BoundModel:
        baskets, columns = self._baskets(source, command, with_keys=False), with_partition_keys(source, TRIAL_COLUMNS)
        # The baskets are read without categories, since a trial must know which item brings each.
        ancestry, baskets.ancestry = baskets.ancestry, None

        def run() -> Rows:
            from mql.kernels.itemsets.suggestions import RankedRules, Shop, hide_each_item

            data, (rules, levels) = baskets.read(), self._by_confidence()
            lhs, rhs, vocabulary = self._encoded(rules)
            codes, items = vocabulary.recoding(data.vocabulary.keys)[:-1], np.arange(len(data.vocabulary))
            brought, bringers = codes, items
            if ancestry:
                general = ancestry.over(data.vocabulary, self._context)
                brought, bringers = general.links.follow(items)
                brought = vocabulary.recoding(general.vocabulary.keys)[brought]
            shop = Shop(Links.of(bringers, brought, len(items)), codes, _best_sellers(data))
            ranked, item_count = RankedRules(lhs, rhs, levels), len(vocabulary)

            def trials(job: Job, some: BasketBlock) -> Array:
                return hide_each_item(job, some.baskets, _partitions(some), shop, ranked, item_count, top)

            count, *hits = data.fold("hiding items", trials, add).T
            if not count.any():
                self._context.note("no basket has two items, so there is nothing to hide")
            with np.errstate(invalid="ignore"):
                shares = [defined(some / count) for some in hits]
            return Rows.of(columns, [*data.partitions.lead([1] * len(count)), from_numpy(count), *shares])

        return BoundModel(columns, run)

    def _by_confidence(self) -> tuple[Rows, Array]:
        """The rules, best first, and for each a level that those of one confidence share."""
        rules = self._rules.take(np.argsort(-to_numpy(self._rules.table["confidence"]), kind="stable"))
        confidences = to_numpy(rules.table["confidence"])
        return rules, np.cumsum(np.diff(confidences, prepend=confidences[:1]) != 0)

    def _baskets(self, source: Source, command: Command, with_keys: bool) -> BasketInput:
        items = self._settings.items(command, source, lambda: self._wide_items(source))
        baskets = BasketInput(command, Options(), source, with_keys=with_keys, items=items)
        if baskets.shape == "wide":
            raise Error("the model needs baskets, and these are single rows", "add GROUP BY, or name a list with OF")
        baskets.item_type = self._item_type
        if len(self._ancestors):
            baskets.ancestry = Ancestry(self._ancestors, self._ancestors.slice(0, 0))
        return baskets

    def _wide_items(self, source: Source) -> str:
        """A list of a row's items, with numbers put in the ranges that the rules name."""
        texts = (*map(pc.list_flatten, self._rules.table.columns[:2]), self._ancestors.table.column(0))
        labels = sorted({label for some in texts for label in pc.unique(some).drop_null().to_pylist()})
        kept = source.stored_selection(self._settings.select_list) if self._settings.select_list else NOTHING
        select_list = kept.sql.text
        items, strangers = wide_items_among(labels, kept.columns or source.columns, source.pinning)
        if strangers and not len(self._ancestors):
            self._context.warn(f"no row holds {listing(strangers)}, since the source has no such column")
        listed = f"[{', '.join(['NULL::VARCHAR', *items])}]"
        if not select_list:
            return f"{listed} AS items"
        # DuckDB would take a column of the outer query for the alias of the same name, so those are selected first.
        own = {name.lower() for name, _ in kept.columns}
        shadowed = ", ".join(["NULL", *(quoted(name) for name, _ in source.columns if name.lower() in own)])
        return f"(SELECT {listed} FROM (SELECT {select_list} FROM (SELECT {shadowed}))) AS items"

    def _encoded(self, rules: Rows) -> tuple[Baskets, Baskets, ItemVocabulary]:
        """Both sides of the rules, in codes of their own."""
        sides = Rows.of([rules.columns[0]], [pa.concat_arrays([whole(column) for column in rules.table.columns[:2]])])
        view = self._context.workspace.view(sides)
        lists = self._context.database.run(f"SELECT {select_items('lhs', self._item_type)} FROM ({view})").table
        starts, codes, vocabulary = encode(self._context.job, lists, self._item_type)
        middle = starts[len(rules)]
        lhs, rhs = (
            Baskets.of(starts[: len(rules) + 1], codes[:middle]),
            Baskets.of(starts[len(rules) :] - middle, codes[middle:]),
        )
        return lhs, rhs, vocabulary


def _repeated(column: pa.ChunkedArray, times: int) -> pa.ChunkedArray:
    """The chunks share their memory. Short ones are joined first, since each chunk costs its reader a step."""
    copies = min(max(_ROWS_A_CHUNK // max(len(column), 1), 1), times)
    chunk = pa.concat_arrays([whole(column)] * copies) if copies > 1 else column
    return chained([chunk] * -(-times // copies))[: times * len(column)]


def _partitions(block: BasketBlock) -> Array:
    return np.zeros(block.size, np.int64) if block.partitions is None else block.partitions.astype(np.int64)


def _best_sellers(data: BasketDataset) -> Links:
    """The items of each partition, commonest first. Ties go to the lesser item."""
    from mql.kernels.itemsets.groups import MarkedBaskets, Visits, count_by_group, merged_counts

    def count(job: Job, block: BasketBlock) -> Array:
        everything = np.ones(block.item_count, bool)
        return count_by_group(job, MarkedBaskets.of(block.baskets), Visits.of(_partitions(block)), everything)

    rows = data.fold("counting items", count, partial(merged_counts, data.workspace.job.memory_limit))
    partitions, items, counts, _ = rows[rows[:, 1] >= 0].T
    starts = np.searchsorted(partitions, np.arange(len(data.entries) + 1))
    return Links(starts, items[np.lexsort((-counts, partitions))].astype(np.int32))
