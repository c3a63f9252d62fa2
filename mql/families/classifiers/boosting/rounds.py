"""Rounds of boosting, in ways that give the same trees.

They run for many small sets at once, on one thread, with rows or classes shared among threads, or in passes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy
from mql.execution.dataset import Dataset
from mql.kernels.boosting.model import HELD_SQUARES, TOTALS, Forest, Part, Settings, StackSettings
from mql.kernels.boosting.passes import COUNT, MOVE, SUBTRACT, add_tree, count_level, differentiate
from mql.kernels.boosting.routing import BLOCK, add_scores
from mql.kernels.boosting.small import NodeBuffers, grow_sets
from mql.kernels.boosting.splits import grow_rounds, sort_buffer, split_level
from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array, Job
from mql.mining.supervised.examples import FOLD

STAGE = "boosting"
# Fewer codes than this are too little work for a thread at each level of a tree.
CODES_FOR_A_THREAD = 1 << 19
# Of the histograms, as the check of memory allows for.
_MOST_COPIES = 4
_TARGET, _SCORE = "target", "score"


def as_table(codes: Array, targets: Array) -> pa.Table:
    return pa.table({**{f"c{at}": from_numpy(column) for at, column in enumerate(codes)}, _TARGET: from_numpy(targets)})


class Start(NamedTuple):
    """What turns a table that `as_table` made into a part. Folds and scores may have been added to it."""

    settings: Settings
    # Each output's score before any tree.
    bases: Array
    held_fold: int | None

    def part(self, table: pa.Table) -> Part:
        codes = np.array([to_numpy(column) for column in table.columns[: len(self.settings.is_category)]])
        weights = np.ones(len(table), bool) if self.held_fold is None else to_numpy(table[FOLD]) != self.held_fold
        if f"{_SCORE}0" in table.column_names:
            scores = np.array([to_numpy(column) for column in table.columns[-len(self.bases) :]])
        else:
            scores = np.repeat(self.bases[:, None], len(table), axis=1)
        return Part.of(self.settings, codes, to_numpy(table[_TARGET]), weights, scores)


class StackBooster:
    """For small sets that lie end to end. It keeps their scores from one call to the next."""

    def __init__(
        self, job: Job, settings: StackSettings, bases: Array, codes: Array, targets: Array, weights: Array
    ) -> None:
        self._job, self._settings, self._bounds = job, settings, bounds_of(settings.sizes)
        self._scores, most = bases.T.repeat(settings.sizes, axis=1), int(settings.sizes.max())
        self._rows = Part.of_sets(codes, targets, weights, (len(self._scores), most))
        self._buffers = NodeBuffers.of(settings.depth, most)

    def errors(self, sets: Array, first: int, rounds: int) -> Array:
        """As `Booster.advance` for each of these sets, whose trees are not kept."""
        tasks = np.column_stack([sets, np.full((len(sets), 2), (first, rounds))])
        return _held_errors(self._grow(tasks, Forest.blank(0, 2 << self._settings.depth)))

    def trees(self, tasks: Array) -> Forest:
        """Each task is a set, a first round and a number of rounds."""
        counts = tasks[:, 2] * len(self._scores)
        forest = Forest.blank(counts.sum(), counts @ self._settings.most_nodes[tasks[:, 0]])
        self._grow(tasks, forest)
        return forest.first(counts.sum())

    def _grow(self, tasks: Array, forest: Forest) -> Array:
        totals = np.empty((len(tasks), tasks[:, 2].max(initial=0), len(self._scores), TOTALS), np.int64)
        given = self._settings, self._rows, self._bounds, self._scores, tasks
        self._job.run(STAGE, partial(grow_sets, *given, totals, forest, self._buffers, self._job.cancelled))
        return totals


def _held_errors(totals: Array) -> Array:
    return totals[..., HELD_SQUARES].astype(np.float64).sum(axis=-1)


class Booster(ABC):
    def __init__(self, job: Job, start: Start) -> None:
        self.job, self.start, self.settings = job, start, start.settings
        self.forests: list[Forest] = []
        self._trees = 0

    def advance(self, rounds: int) -> Array:
        """Grow more trees. Gives the squared error of the rows held out, as it was before each round."""
        outputs = len(self.start.bases)
        trees, totals = self.settings.blank_trees(rounds, outputs), np.zeros((rounds, outputs, TOTALS), np.int64)
        self._grow(self._trees, trees, totals)
        self._trees += rounds * outputs
        self.forests.append(Forest.of(trees))
        return _held_errors(totals)

    @abstractmethod
    def _grow(self, first: int, trees: Array, totals: Array) -> None:
        """As the kernel `grow_rounds`."""

    def _grow_tree(self, number: int, tree: Array, totals: Array, count: Callable[[int], Array]) -> None:
        """`count` gives the histograms of a level's nodes, over all the rows."""
        histograms, buffer = np.empty(self.settings.histogram_shape, np.int64), sort_buffer()
        for level in range(self.settings.depth):
            histograms[1 << level : 2 << level] = count(level)
            arguments = self.settings, histograms, totals, number, tree, level, buffer
            # The first call may have to compile, which only a worker can do while Ctrl-C is heard.
            if not (split_level(*arguments) if number else self.job.run(STAGE, partial(split_level, *arguments))):
                return


def in_memory(job: Job, start: Start, table: pa.Table) -> Booster:
    spans = job.ranges(len(table), max(CODES_FOR_A_THREAD // len(start.settings.is_category), 1))
    # Parts of equal size end together.
    step = -(-len(table) // len(spans))
    parts = job.map(STAGE, lambda first: start.part(table.slice(first, step)), range(0, len(table), step))
    if len(parts) > 1:
        return _OnThreads(job, start, parts)
    is_worth_sharing = (
        parts[0].by_row.size * len(start.bases) >= CODES_FOR_A_THREAD and min(len(start.bases), job.threads) > 1
    )
    return (_ByOutputs if is_worth_sharing else _OnOneThread)(job, start, parts[0])


class _OnOneThread(Booster):
    def __init__(self, job: Job, start: Start, part: Part) -> None:
        super().__init__(job, start)
        self._part = part

    def _grow(self, first: int, trees: Array, totals: Array) -> None:
        arguments = self.settings, self._part, first, trees, totals, sort_buffer(), (0, 1), self.job.cancelled
        self.job.run(STAGE, partial(grow_rounds, *arguments))


class _ByOutputs(Booster):
    """The trees of a round depend only on its gradients, so each thread grows those of some classes."""

    def __init__(self, job: Job, start: Start, part: Part) -> None:
        super().__init__(job, start)
        self._parts = [part.with_own_buffers() for _ in range(min(job.threads, len(start.bases), _MOST_COPIES))]

    def _grow(self, first: int, trees: Array, totals: Array) -> None:
        def grow(turn: int, share: int) -> None:
            own = self._parts[share], first + turn * trees.shape[1], trees[turn : turn + 1], totals[turn : turn + 1]
            grow_rounds(self.settings, *own, sort_buffer(), (share, len(self._parts)), self.job.cancelled)

        for turn in range(len(trees)):
            self.job.run(STAGE, partial(differentiate, self.settings, self._parts[0], totals[turn]))
            self.job.map(STAGE, partial(grow, turn), range(len(self._parts)))


class _OnThreads(Booster):
    """The threads meet once for each level. Each keeps the histograms of its own rows, and subtracts among them."""

    def __init__(self, job: Job, start: Start, parts: list[Part]) -> None:
        super().__init__(job, start)
        self._parts = parts
        # The last tree and its output. It is added to the scores when the threads next start, which saves a meeting.
        self._waiting: tuple[int, Array] | None = None

    def _grow(self, first: int, trees: Array, totals: Array) -> None:
        for turn, output in np.ndindex(trees.shape[:2]):
            if not output:
                totals[turn] = reduce(add, self._each(partial(_totals, self.settings)))
            tree, own = trees[turn, output], totals[turn, output]
            self._grow_tree(first + turn * trees.shape[1] + output, tree, own, partial(self._count, output, own, tree))
            self._waiting = output, tree

    def _count(self, output: int, totals: Array, tree: Array, level: int) -> Array:
        def count(part: Part) -> Array:
            count_level(self.settings, part, output, totals, tree, level, SUBTRACT)
            return part.histograms[1 << level : 2 << level]

        return reduce(add, self._each(count))

    def _each(self, work: Callable[[Part], Array]) -> list[Array]:
        waiting, self._waiting = self._waiting, None

        def after_waiting(part: Part) -> Array:
            if waiting:
                add_tree(part, *waiting)
            return work(part)

        return self.job.map(STAGE, after_waiting, self._parts)


class InPasses(Booster):
    """A pass for each level. Scores are stored every few rounds, and a pass runs the later trees again."""

    def __init__(self, job: Job, start: Start, dataset: Dataset) -> None:
        super().__init__(job, start)
        self._dataset = self._given = dataset

    def release(self) -> None:
        if self._dataset is not self._given:
            self._dataset.release()

    def _grow(self, first: int, trees: Array, totals: Array) -> None:
        if self.forests:
            remake = self._dataset.map_blocks if self._dataset is self._given else self._dataset.replace_blocks
            self._dataset = remake(STAGE, partial(_with_scores, self.start, self.forests[-1]), max)[0]
        for turn in range(len(trees)):
            read = partial(_read, self.start, Forest.of(trees[:turn]))
            totals[turn] = self._dataset.total(STAGE, partial(_of_block, read, partial(_totals, self.settings)))
            for output, (tree, own) in enumerate(zip(trees[turn], totals[turn], strict=True)):
                count = partial(self._count, read, output, own, tree)
                self._grow_tree(first + turn * trees.shape[1] + output, tree, own, count)

    def _count(self, read: "_Read", output: int, totals: Array, tree: Array, level: int) -> Array:
        count = partial(_count_from_root, self.settings, output, totals, tree, level)
        return self._dataset.total(STAGE, partial(_of_block, read, count))


_Read = Callable[[Job, pa.Table], Part]


def _totals(settings: Settings, part: Part) -> Array:
    totals = np.zeros((len(part.scores), TOTALS), np.int64)
    differentiate(settings, part, totals)
    return totals


def _read(start: Start, forest: Forest, job: Job, table: pa.Table) -> Part:
    part = start.part(table)
    spans = np.array([[0, len(forest.roots) - 1], [0, len(table)]])
    add_scores(forest, spans, part.by_column, part.scores, np.empty(BLOCK, np.uint32), job.cancelled)
    return part


def _of_block(read: _Read, work: Callable[[Part], Array], site: Workspace, table: pa.Table) -> Array:
    job = site.job
    spans = job.ranges(len(table), max(CODES_FOR_A_THREAD // table.num_columns, 1))
    return reduce(add, job.map(STAGE, lambda span: work(read(job, table.slice(span[0], span[1] - span[0]))), spans))


def _count_from_root(settings: Settings, output: int, totals: Array, tree: Array, level: int, part: Part) -> Array:
    _totals(settings, part)
    histograms = part.histograms[1 << level : 2 << level]
    histograms[:] = 0
    for above in range(level + 1):
        count_level(settings, part, output, totals, tree, above, COUNT if above == level else MOVE)
    return histograms


def _with_scores(start: Start, forest: Forest, site: Workspace, table: pa.Table) -> tuple[pa.Table, int]:
    scores = site.job.run(STAGE, lambda: _read(start, forest, site.job, table).scores)
    kept = {name: table[name] for name in table.column_names if not name.startswith(_SCORE)}
    return pa.table(kept | {f"{_SCORE}{at}": from_numpy(own) for at, own in enumerate(scores)}).combine_chunks(), 0
