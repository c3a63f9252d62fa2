"""Rows whose first column is the target: their schema, their partitions, and the learning of a model for each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.workspace import Workspace
from mql.data.arrow import distinct, from_numpy, places_among, to_numpy, whole
from mql.data.query import Piece, Query
from mql.data.rows import Rows
from mql.data.types import VARCHAR, Column, SqlType
from mql.execution.dataset import Dataset, by_place
from mql.inputs.partitions import PartitionKeys, find_partitions, key_aliases, with_first_value
from mql.inputs.source import Source
from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array, Job
from mql.kernels.links import ranges
from mql.mining.supervised.examples import GROWTH, Examples, TrainingSet
from mql.mining.supervised.schema import Attribute, Schema, each_column
from mql.mining.supervised.stacks import Stack, batches, stacks
from mql.wording import counted

Outcome = TypeVar("Outcome")
# Both run where the rows lie. The second may refuse the outcomes so far, for their size.
PartitionTask = Callable[[Job, TrainingSet], Outcome]
SizeCheck = Callable[[Iterable[Outcome]], None]
# What a task would give for each set of a stack, or None for one that is left to the task. It runs on one thread.
BulkTask = Callable[[Job, Stack], Sequence[Outcome | None]]

_LISTING, _LEARNING = "listing classes", "learning"
# A partition of fewer rows is too little work to share among threads.
_FEW_ROWS = 1000
# Gives the rows whose target is known.
with_target = with_first_value


@dataclass(frozen=True)
class PartitionWork(Generic[Outcome]):
    task: PartitionTask[Outcome]
    in_bulk: BulkTask[Outcome] | None = None
    # Whether each partition has only its own categories and classes. One more would change a model's smoothing.
    is_isolated: bool = False

    def alone(self, job: Job, examples: TrainingSet) -> Outcome:
        return self.task(job, examples.narrowed() if self.is_isolated else examples)


class Inventory(NamedTuple):
    """What must be known of all the rows before any block of them can be turned into examples."""

    # The rows whose target is known, and their bytes.
    size: int
    nbytes: int
    # For each column: its distinct texts, or whether a number is NaN.
    columns: list[pa.Array | bool]

    @staticmethod
    def of(job: Job, table: pa.Table, attributes: Sequence[Attribute]) -> "Inventory":
        known = with_target(table)
        kinds = ["number" if pa.types.is_floating(table.column(0).type) else "text", *(one.kind for one in attributes)]

        def survey(at: int) -> pa.Array | bool:
            if kinds[at] in ("text", "boolean"):
                return distinct(known.column(at))
            return kinds[at] == "float" and bool(pc.any(pc.is_nan(known.column(at))).as_py())

        columns = each_column(job, len(known), survey, range(len(kinds)))
        return Inventory(len(known), known.nbytes, columns)

    def merged(self, other: "Inventory") -> "Inventory":
        columns = [
            one | two if isinstance(one, bool) else pc.unique(pa.concat_arrays([one, two]))
            for one, two in zip(self.columns, other.columns, strict=True)
        ]
        return Inventory(self.size + other.size, self.nbytes + other.nbytes, columns)


class Decoder(NamedTuple):
    """Turns a block into examples."""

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
        texts = workspace.view(Rows.of([Column("text", VARCHAR)], [labels.cast(pa.string())]))
        classes = workspace.database.run(f"SELECT text::{kind.sql} AS class, text FROM ({texts}) ORDER BY 1 ASC")
        return Decoder(Schema(completed, classes.select([0])), whole(classes.table["text"]))

    def examples(self, site: Workspace, table: pa.Table) -> Examples:
        labels, *columns = with_target(table).columns[: 1 + len(self.schema.attributes)]
        targets = to_numpy(labels) if self.labels is None else places_among(labels, self.labels.cast(labels.type))
        return Examples(self.schema, self.schema.encode(site.job, columns), targets)


def target_input(value: str, kind: SqlType, is_regression: bool) -> str:
    """SQL for a target as a finite double, or as the text of its class. NULL if it is unknown."""
    if is_regression:
        return f"if(isfinite({value}::DOUBLE), {value}::DOUBLE, NULL)"
    return f"(nullif({value}, 'nan') + 0)::VARCHAR" if kind.is_float else f"{value}::VARCHAR"


def labelled_query(source: Source, select_list: str, rows: Piece) -> Query:
    """`select_list` has the target and then the attributes. The keys of the partitions follow them."""
    return Query(f"SELECT {', '.join([select_list, *key_aliases(source)])} FROM ", rows)


class LabelledRows(NamedTuple):
    dataset: Dataset
    inventory: Inventory
    keys: PartitionKeys

    @staticmethod
    def of(source: Source, target_name: str, dataset: Dataset, attributes: Sequence[Attribute]) -> "LabelledRows":
        """From the dataset of a `labelled_query`. Rows without a target are noted, and belong to no partition."""
        dataset, keys, read = find_partitions(source, dataset, needs_first=True)
        inventory = dataset.fold(
            _LISTING, lambda site, block: Inventory.of(site.job, block, attributes), Inventory.merged
        )
        if unknown := read - inventory.size:
            source.context.warn(f"left out {counted(unknown, 'row')} whose {target_name} is NULL or not finite")
        return LabelledRows(
            dataset, inventory, keys if source.partition.columns else PartitionKeys.single(inventory.size)
        )

    def each_partition(
        self, here: Workspace, decoder: Decoder, work: PartitionWork[Outcome], check: SizeCheck[Outcome]
    ) -> list[Outcome]:
        """A partition that fits in memory is given to the task as one block, and a larger one as several.

        No pass over the dataset may follow.
        """
        (dataset, inventory, keys), job = self, here.job
        if keys.columns:
            return self._regrouped(job, decoder, work, check) if inventory.size else []
        if not dataset.can_coalesce(GROWTH * inventory.nbytes):
            return [work.alone(job, TrainingSet(decoder.schema, dataset, inventory.size, decoder.examples))]
        if (block := dataset.as_table()) is not None:
            examples = decoder.examples(here, block)
            del block  # The learner needs only the examples.
            dataset.release()
            return each_part(here, work, examples, keys.partitions.bounds)

        def of_slices(site: Workspace, table: pa.Table) -> list[Outcome]:
            return each_part(site, work, decoder.examples(site, table), keys.partitions.bounds)

        return dataset.coalesce(_LEARNING, of_slices, with_target)

    def _regrouped(
        self, job: Job, decoder: Decoder, work: PartitionWork[Outcome], check: SizeCheck[Outcome]
    ) -> list[Outcome]:
        """Small partitions share the first new blocks, and each large one is spread over blocks of its own."""
        dataset, inventory, keys = self
        sizes = np.diff(keys.partitions.bounds)
        capacity = max(int(dataset.capacity / GROWTH * inventory.size / inventory.nbytes), 1)
        # Partition p gets the spans[p] blocks from firsts[p] on.
        spans, is_large = -(-sizes // capacity), sizes > capacity
        firsts = np.cumsum(np.where(is_large, 0, sizes)) // capacity
        shared = int(firsts[-1]) + 1
        firsts[is_large] = shared + np.cumsum(spans[is_large]) - spans[is_large]
        count = shared + int(spans[is_large].sum())

        def deal(site: Workspace, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
            numbers = keys.numbers(site, table := with_target(table))
            rows = table.select(range(table.num_columns - len(keys.columns)))
            places = firsts[numbers] + np.random.default_rng(0).integers(spans[numbers])
            return by_place(rows.append_column("partition", from_numpy(numbers)), places, count)

        def of_small(site: Workspace, table: pa.Table) -> dict[int, Outcome]:
            numbers = to_numpy(table.columns[-1])
            order, (present, counts) = numbers.argsort(kind="stable"), np.unique(numbers, return_counts=True)
            outcomes = each_part(site, work, decoder.examples(site, table), bounds_of(counts).tolist(), order)
            return dict(zip(present.tolist(), outcomes, strict=True))

        def merge(some: dict[int, Outcome], others: dict[int, Outcome]) -> dict[int, Outcome]:
            some |= others
            check(some.values())
            return some

        regrouped = dataset.shuffle("regrouping rows by partition", deal, count)
        dataset.release()
        found = {} if is_large.all() else regrouped.only(range(shared)).fold(_LEARNING, of_small, merge)
        for at in np.flatnonzero(is_large).tolist():
            own = regrouped.only(range(firsts[at], firsts[at] + spans[at]))
            found = merge(
                found, {at: work.alone(job, TrainingSet(decoder.schema, own, int(sizes[at]), decoder.examples))}
            )
        regrouped.release()
        return [found[at] for at in range(len(sizes))]


def each_part(
    site: Workspace, work: PartitionWork[Outcome], examples: Examples, bounds: Sequence[int], order: Array | None = None
) -> list[Outcome]:
    """The task for each part of the examples, which lies between two bounds once they are in `order`.

    Small ones stay on one worker, and so never wait for another.
    """
    job, starts, sizes, found = site.job, np.array(bounds[:-1], int), np.diff(bounds), dict[int, Outcome]()

    def rows_at(places: Array | slice) -> Examples:
        return examples.take(places if order is None else order[places])

    def learn(at: int) -> Outcome:
        return work.alone(job, TrainingSet.of(site, rows_at(slice(bounds[at], bounds[at + 1]))))

    def learn_together(in_bulk: BulkTask[Outcome], places: Array) -> None:
        some = rows_at(ranges(starts[places], sizes[places])), sizes[places]
        for alike, stack in stacks(*some) if work.is_isolated else [(np.arange(len(places)), Stack.of(*some))]:
            pairs = zip(places[alike].tolist(), in_bulk(job, stack), strict=True)
            found.update((at, outcome) for at, outcome in pairs if outcome is not None)

    if work.in_bulk and (together := batches(job, sizes, len(examples.values))):
        job.map(_LEARNING, partial(learn_together, work.in_bulk), together)
    if len(left := [at for at in np.flatnonzero(sizes < _FEW_ROWS).tolist() if at not in found]) > 1:
        found.update(zip(left, job.run(_LEARNING, partial(job.map, _LEARNING, learn, left)), strict=True))
    return [found[at] if at in found else learn(at) for at in range(len(sizes))]
