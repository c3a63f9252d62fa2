"""Clustering methods as passes over the blocks of a Dataset.

A method is a generator. It yields each pass that it needs over one partition's points, and is sent that pass's merged
summary. So it is written once, however the rows are cut into blocks, and many partitions can share each pass.
"""

import math
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import chain, pairwise
from operator import add
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy, whole
from mql.data.plans import most_rows
from mql.data.query import Query
from mql.data.rows import NO_ROWS
from mql.execution.dataset import Dataset
from mql.families.clusters.space import InputProblems, as_input, raw_points
from mql.inputs.features import Features
from mql.inputs.partitions import PartitionKeys, Partitions, find_partitions, key_aliases
from mql.inputs.source import Field
from mql.kernels.bounds import bounds_of, bounds_of_kept
from mql.kernels.job import Array, Job

Answer = TypeVar("Answer")

ROWS_PER_TASK = 1 << 15
ROWS_PER_BATCH = 1 << 15
# Wide rows, such as vectors, come in tasks and batches of at most so many numbers.
_MOST_NUMBERS = 1 << 21
_READING = "reading points"
# Small partitions are clustered together, about so many rows in each task.
ROWS_TOGETHER = 1 << 13
# The working memory for a byte of points.
_GROWTH = 4
# Large partitions share their passes, as many as fit if the method of each holds so many bytes meanwhile.
_BYTES_A_METHOD = 1 << 25


@dataclass
class Block:
    """Some complete rows, in the columns' own units."""

    raw: Array
    # What a pass may leave for the next, to spare it work. It lasts only if the block holds the whole partition.
    memo: dict[int, Any] = field(default_factory=dict)

    def map(self, job: Job, stage: str, work: Callable[[int, Array], Answer]) -> list[Answer]:
        """On all threads, a few rows at a time. `work` also gets the number of the first."""
        step = min(ROWS_PER_TASK, _most_rows(self.raw.shape[1]))
        starts = range(0, max(len(self.raw), 1), step)
        return job.map(stage, lambda start: work(start, self.raw[start : start + step]), starts)


def _most_rows(width: int) -> int:
    return max(_MOST_NUMBERS // width, 1)


class Pass(NamedTuple):
    """`work` and `merge` may travel to an executor."""

    stage: str
    work: Callable[[Job, Block], Any]
    merge: Callable[[Any, Any], Any]
    # Whether the summaries must be merged in the order of their blocks.
    is_ordered: bool = False


# Each pass is sent its merged summary.
Passes = Generator[Pass, Any, Answer]
# From a job, the partition's number of rows, and whether passes see its blocks as one ordered stream.
Method = Callable[[Job, int, bool], Passes[Answer]]


class Together(NamedTuple, Generic[Answer]):
    """A way to a method's answers for many partitions at once, if each has from one to `most_rows` rows."""

    most_rows: int
    # From a job, the partitions' rows end to end, and their bounds.
    work: Callable[[Job, Array, Array], list[Answer]]


def sorted_rows() -> Passes[Array]:
    """For a partition that is no larger than a sample. Sorted rows give one result whatever order they came in."""
    from mql.kernels.clusters.sampling import in_value_order

    raw: Array = yield Pass(_READING, lambda _, block: block.raw, lambda *both: np.concatenate(both))
    return raw[in_value_order(raw)]


def pairwise_merge(*merges: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For summaries that are tuples."""
    return lambda one, other: tuple(merge(*both) for merge, *both in zip(merges, one, other, strict=True))


class PartitionResults(NamedTuple):
    partitions: Partitions
    # What the method gave for each.
    each: Sequence[Any]
    problems: InputProblems
    # The Dataset's description, for EXPLAIN ANALYZE.
    place: str = ""


def run_method(
    features: Features,
    categories: Sequence[pa.Array | None],
    method: Method[Any],
    prefers_stream: bool = False,
    together: Together[Any] | None = None,
    inputs: Sequence[str] = (),
    keeps_gaps: bool = False,
) -> PartitionResults:
    """Run a method over each partition. It may travel to an executor, and so may what it gives.

    A method that `prefers_stream` needs no count of the rows, so they need not be stored for it.
    `categories` has an entry for each position of a vector. `inputs` is SQL for the fields, in the place of `as_input`.
    """
    source, keys = features.source, key_aliases(features.source)
    named = [f"{sql} AS {field.alias}" for sql, field in zip(inputs, features.fields, strict=False)]
    named = named or [as_input(features.fields, [values is not None for values in categories], is_named=True)]
    query = Query(f"SELECT {', '.join([*named, *keys])} FROM ", features.rows())
    encode = partial(_as_points, len(features.fields), categories, keeps_gaps)
    merge = pairwise_merge(add, InputProblems.merged)
    if not (keys or prefers_stream):
        found = PartitionKeys.single(sys.maxsize)  # The rows are not counted yet.
        points, summary = source.placement.mapped(query, _GROWTH, _READING, partial(encode, found), merge)
        place = points.description
    else:
        dataset = source.dataset(query, growth=_GROWTH if keys else 0)
        if not keys and dataset.can_stream:
            return _over_stream(source.context.job, dataset, len(features.fields), categories, keeps_gaps, method)
        place = dataset.description
        dataset, found, _ = find_partitions(source, dataset)
        points, summary = dataset.replace_blocks(_READING, partial(encode, found), merge)
    sizes, problems = summary
    each = _over_blocks(source.context.job, points, found, len(categories), sizes, method, together)
    return PartitionResults(found.partitions, each, problems, place)


def largest_partition(
    features: Features, is_category: Sequence[bool], keeps_gaps: bool = False, enough: int = 0
) -> int:
    """Its usable rows, so that too many are refused unread. Counting may stop at `enough`. A stream gives 0."""
    database, keys = features.source.context.database, features.source.partition.fields("part")
    tests = (
        f"{field.alias} IS NOT NULL" if flag else _is_finite(field)
        for field, flag in zip(features.fields, is_category, strict=True)
    )
    rows = Query("FROM ", features.rows(), f" WHERE {(' OR ' if keeps_gaps else ' AND ').join(tests)}")
    if most_rows(database, rows) <= 1:  # A stream that can be read only once is expected to have one row.
        return 0
    ending = f") GROUP BY {', '.join(key.alias for key in keys)}" if keys else f" LIMIT {enough})" if enough else ")"
    return int(database.fetch("SELECT coalesce(max(n), 0) FROM (SELECT count(*) AS n FROM (", rows, ending, ")")[0][0])


def _is_finite(field: Field) -> str:
    if field.type.is_list:
        return f"list_bool_and([isfinite(number::DOUBLE) IS TRUE FOR number IN {field.alias}])"
    return f"isfinite({field.alias}::DOUBLE)"


def read_points(
    job: Job, columns: Sequence[pa.ChunkedArray], categories: Sequence[pa.Array | None], keeps_gaps: bool = False
) -> tuple[Array, Array, InputProblems]:
    """As `raw_points`, with the problems that it met."""
    job.check_memory(3 * sum(column.nbytes for column in columns), "cluster fewer rows, or use BIRCH")
    raw, complete = job.run("reading points", lambda: raw_points(columns, categories, keeps_gaps))
    return raw, complete, InputProblems.of(columns, categories, len(raw))


def in_tasks(costs: Array) -> list[slice]:
    """Runs of partitions that each cost about as much as `ROWS_TOGETHER` rows, or one that costs more."""
    starts = np.flatnonzero(np.diff(np.cumsum(costs) // ROWS_TOGETHER, prepend=-1)).tolist()
    return list(map(slice, starts, [*starts[1:], len(costs)]))


def _each_whole(
    job: Job, method: Method[Answer], together: Together[Answer] | None, partitions: Sequence[Array]
) -> list[Answer]:
    """For partitions that are each held whole."""

    def run(raw: Array) -> Answer:
        return _run_in_turn(job, method(job, len(raw), True), [Block(raw)].__iter__)

    if not together:
        return job.each("clustering", run, partitions)

    def run_together(numbers: Array) -> list[Answer]:
        raw = np.concatenate([partitions[number] for number in numbers.tolist()])
        return together.work(job, raw, bounds_of(sizes[numbers]))

    sizes = np.array([len(raw) for raw in partitions], np.int64)
    is_small = (sizes > 0) & (sizes <= together.most_rows)
    small, others = np.flatnonzero(is_small), np.flatnonzero(~is_small).tolist()
    # Even a few rows are shared among the threads, since a choice of K makes much work of each.
    cost_of_a_row = max(job.threads * ROWS_TOGETHER // max(sizes[small].sum(), 1), 1)
    tasks = [small[task] for task in in_tasks(cost_of_a_row * sizes[small])]
    answers = dict(zip(small.tolist(), chain.from_iterable(job.map("clustering", run_together, tasks)), strict=True))
    answers.update(zip(others, job.each("clustering", run, [partitions[number] for number in others]), strict=True))
    return [answers[number] for number in range(len(partitions))]


def _over_stream(
    job: Job,
    dataset: Dataset,
    fields: int,
    categories: Sequence[pa.Array | None],
    keeps_gaps: bool,
    method: Method[Any],
) -> PartitionResults:
    """Each pass reads the stream again."""
    problems = none = InputProblems.none(fields)
    # Each batch costs a call to DuckDB, which counts where the rows are narrow.
    rows = min(ROWS_PER_BATCH * max(1, 4 // len(categories)), _most_rows(len(categories)))

    def blocks() -> Iterator[Block]:
        nonlocal problems
        problems = none
        yield Block(np.empty((0, len(categories))))
        for table in dataset.stream(rows):
            raw, _ = raw_points(table.columns, categories, keeps_gaps)
            problems = problems.merged(InputProblems.of(table.columns, categories, len(raw)))
            yield Block(raw)

    answer = _run_in_turn(job, method(job, 0, True), blocks)
    return PartitionResults(Partitions(NO_ROWS, []), [answer], problems)


def _over_blocks(
    job: Job,
    points: Dataset,
    keys: PartitionKeys,
    width: int,
    sizes: Array,
    method: Method[Any],
    together: Together[Any] | None,
) -> list[Any]:
    """A partition that fits is gathered and clustered whole. The larger ones share passes over all the blocks."""
    needs = _GROWTH * 8.0 * (width + 1) * sizes

    def cluster_slices(site: Workspace, block: pa.Table) -> list[Any]:
        raw, bounds = _matrix(block), bounds_of(sizes).tolist()
        return _each_whole(site.job, method, together, [raw[start:stop] for start, stop in pairwise(bounds)])

    if not keys.columns and points.can_coalesce(needs.sum()):
        return points.coalesce("clustering", cluster_slices)
    is_large = (needs > (2 * points.capacity if len(sizes) == 1 else points.capacity / 2)) | (not keys.columns)
    empty = np.flatnonzero(sizes == 0).tolist()
    answers = dict(zip(empty, _each_whole(job, method, None, [np.empty((0, width))] * len(empty)), strict=True))

    def cluster_whole(site: Workspace, block: pa.Table) -> list[tuple[int, Any]]:
        parts = dict(_parts(block.sort_by("partition")))
        return list(zip(parts, _each_whole(site.job, method, together, list(parts.values())), strict=True))

    def hash_small(_: Workspace, block: pa.Table) -> tuple[pa.Table, int]:
        own = block.filter(from_numpy(~is_large[to_numpy(block["partition"])]))
        return own.append_column("hash", own["partition"].cast(pa.uint64())), 0

    if small := needs[~is_large].sum():
        if not is_large.any() and points.can_coalesce(small):
            answers.update(points.coalesce("clustering", cluster_whole))
        else:
            hashed = points.map_blocks("regrouping rows", hash_small, add)[0]
            answers.update(hashed.repartition(math.ceil(small / points.capacity)).total("clustering", cluster_whole))
    large, at_once = np.flatnonzero(is_large).tolist(), max(int(min(job.capacity, 1 << 40) // _BYTES_A_METHOD), 1)
    for start in range(0, len(large), at_once):
        some = large[start : start + at_once]
        answers |= _run_in_step(points, {number: method(job, int(sizes[number]), points.can_stream) for number in some})
    return [answers[number] for number in range(len(sizes))]


def _as_points(
    fields: int,
    categories: Sequence[pa.Array | None],
    keeps_gaps: bool,
    keys: PartitionKeys,
    site: Workspace,
    block: pa.Table,
) -> tuple[pa.Table, tuple[Array, InputProblems]]:
    """A block of the complete rows' points, and each partition's count. Rows with keys are sorted by `partition`."""
    raw, complete, problems = read_points(site.job, block.columns[:fields], categories, keeps_gaps)
    if keys.columns:
        numbers = keys.numbers(site, block)[complete]
        order, sizes = np.argsort(numbers, kind="stable"), np.bincount(numbers, minlength=len(keys.partitions.keys))
        raw, columns = raw[order], {"partition": from_numpy(numbers[order])}
    else:
        sizes, columns = np.diff(bounds_of_kept(complete, keys.partitions.bounds)), {}
    columns["point"] = pa.FixedSizeListArray.from_arrays(from_numpy(raw.ravel()), len(categories))
    return pa.table(columns), (sizes, problems)


def _run_in_turn(job: Job, passes: Passes[Answer], blocks: Callable[[], Iterable[Block]]) -> Answer:
    """`blocks` gives at least one, each time that it is called."""
    summary = None
    while True:
        try:
            step = passes.send(summary)
        except StopIteration as end:
            answer: Answer = end.value
            return answer
        summary = reduce(step.merge, (step.work(job, block) for block in blocks()))


def _run_in_step(points: Dataset, methods: dict[int, Passes[Answer]]) -> dict[int, Answer]:
    """Each pass over the blocks serves the next pass of every partition's method."""
    answers, summaries = dict[int, Answer](), dict[int, Any].fromkeys(methods)
    while True:
        steps = dict[int, Pass]()
        for number, summary in summaries.items():
            try:
                steps[number] = methods[number].send(summary)
            except StopIteration as end:
                answers[number] = end.value
        if not steps:
            return answers
        work, merge, first = partial(_work, steps), partial(_merge, steps), next(iter(steps.values()))
        if first.is_ordered:
            summaries = reduce(merge, points.scan(first.stage, work))
        else:
            summaries = points.fold(first.stage, work, merge)


def _work(steps: dict[int, Pass], site: Workspace, block: pa.Table) -> dict[int, Any]:
    return {number: steps[number].work(site.job, Block(raw)) for number, raw in _parts(block) if number in steps}


def _merge(steps: dict[int, Pass], one: dict[int, Any], other: dict[int, Any]) -> dict[int, Any]:
    return one | other | {number: steps[number].merge(one[number], other[number]) for number in one.keys() & other}


def _matrix(block: pa.Table) -> Array:
    points = whole(block["point"])
    return to_numpy(points.flatten()).reshape(len(points), points.type.list_size)


def _parts(block: pa.Table) -> Iterator[tuple[int, Array]]:
    """Rows without a partition's number are of the only one."""
    numbers = to_numpy(block["partition"]) if "partition" in block.column_names else np.zeros(min(len(block), 1), int)
    starts = np.flatnonzero(np.diff(numbers, prepend=-1))
    return zip(numbers[starts].tolist(), np.split(_matrix(block), starts[1:]), strict=False)
