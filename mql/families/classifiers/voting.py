"""The rows that models of nearest neighbours have kept, made into voters and indexed for the search."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mql.families.classifiers.inputs import StackedInputs, input_counts
from mql.families.classifiers.stacked import for_rows
from mql.families.classifiers.vectors import Comparison, VectorInputs
from mql.kernels.blas import one_blas_thread
from mql.kernels.clusters.sampling import first_of_equals, in_value_order, sorted_within
from mql.kernels.job import Array, Job
from mql.kernels.neighbours import (
    CategoryTrees,
    KdTree,
    QueryPoints,
    Scan,
    Voters,
    VoterSets,
    Votes,
    class_ranks,
    vote_by_tree,
    vote_in_small_sets,
)
from mql.kernels.rounding import precisions_of
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.stacks import Stack, alike_runs, thread_capacity

# A task's work, in rows asked about times numbers kept. It bounds the wait for Ctrl-C.
_WORK_PER_TASK = 1 << 28
# A matrix product gets through so many of a vector's numbers in a unit of that work.
_PRODUCT_SPEED = 32
# Queries under WARP differ widely in their cost, so a task takes only a few.
_MOST_WARPED_AT_ONCE = 8
_MOST_INPUTS_FOR_A_TREE = 15
# So many attributes of many categories may have a tree each, if the others give at most so many inputs.
_MOST_KEYS, _MOST_INPUTS_BESIDE_KEYS = 3, 8
# Indexing holds so many copies of the rows at once.
_COPIES = 4
# Distances that differ by less than this share are equal but for the rounding of their sums.
_TOLERANCE = 1e-12
# With at most so many rows, a model measures them all for each query, since an index would cost more than it saves.
_MOST_UNINDEXED = 128
# A mean is rounded in the order in which a tree meets the rows. That is their own order only while it has one leaf.
_LEAF_SIZE = 16

# One model's votes, for some queries and their slacks.
_Search = Callable[[Job, QueryPoints, Array], Votes]


def index_runs(job: Job, stack: Stack) -> tuple[list[Array], int]:
    """Runs of sets that can share a `VoterIndex`, and the bytes of all those."""
    widths = input_counts(stack)
    is_wide = widths > _MOST_INPUTS_FOR_A_TREE
    kinds = np.arange(len(stack)) if stack.schema.has_vectors else 2 * is_wide + _are_indexed(stack, is_wide)
    sizes = 8 * _COPIES * stack.sizes * (2 * len(stack.values) + _MOST_INPUTS_FOR_A_TREE)
    return alike_runs(kinds, sizes, thread_capacity(job)), int(sizes.sum())


def _are_indexed(stack: Stack, is_wide: Array | bool) -> Array:
    return stack.sizes > np.where(
        is_wide | bool(stack.class_count), _MOST_UNINDEXED, min(_MOST_UNINDEXED, 2 * _LEAF_SIZE)
    )


class VoterIndex:
    """Of each set of a stack. The rows are sorted, and their columns too, so that no order of either changes a sum."""

    def __init__(self, job: Job, stack: Stack, inputs: StackedInputs, k: int, how: Comparison) -> None:
        """The sets are one of the `index_runs`. So they are all wide or all narrow, and one with vectors is alone."""
        schema, values, bounds = stack.schema, stack.values, stack.bounds
        attributes, spans = schema.attributes, schema.spans
        by_name = sorted(range(len(attributes)), key=lambda at: attributes[at].name)
        width = inputs.widths[0].sum() + len(values) - len(attributes)
        self._is_wide, self._class_count = width > _MOST_INPUTS_FOR_A_TREE and not how.band, stack.class_count
        if schema.has_vectors:
            job.check_memory(_COPIES * values.nbytes, "learn from fewer rows, with SAMPLE")
        self._rows = np.array([span.start for span in spans])
        self._vectors = [
            (spans[at], VectorInputs(attributes[at], how.normalize, values[spans[at]]))
            for at in by_name
            if attributes[at].shape
        ]
        warped = next(one.shape for one in attributes if one.shape) if how.band else ()
        by_name = [at for at in by_name if not attributes[at].shape]
        self._coded = [at for at in by_name if self._is_wide and attributes[at].is_category]
        self._measured = [at for at in by_name if not (self._is_wide and attributes[at].is_category)]
        self._inputs = inputs.of_attributes(self._measured)
        numbers = self._numbers(job, values, bounds)
        # A constant input adds as much to every distance, and could only drown their differences.
        self._varies = _each_set(np.minimum, numbers, bounds) < _each_set(np.maximum, numbers, bounds)
        self._varies[:, : math.prod(warped) if warped else 0] = True
        np.copyto(numbers, 0, where=~for_rows(self._varies, bounds))
        self._precisions, self._offsets = self._rounding(values, bounds)
        # Sums of huge values would overflow, and a power of two changes no digit.
        largest = _each_set(np.maximum, np.abs(stack.targets), bounds)
        self._units = np.ldexp(0.5, np.maximum(np.frexp(largest)[1] - 900, 1))
        sets = self._voters(stack, numbers, k)
        del numbers

        width = (
            -(-sets.numbers.shape[1] // _PRODUCT_SPEED) if self._is_wide and self._vectors else sets.numbers.shape[1]
        )
        work_per_row = np.diff(sets.bounds).max() * max(width + len(self._coded), sets.ks.max())
        self._step = _MOST_WARPED_AT_ONCE if warped else int(np.clip(_WORK_PER_TASK // work_per_row, 1, 1024))
        self._searches: VoterSets | list[_Search] = sets
        is_indexed = self._vectors or _are_indexed(stack, self._is_wide)[0]
        if warped:
            from mql.kernels.warping import Warping

            warping = Warping(sets.of_model(0), warped, how.band)
            self._searches = [lambda job, queries, slacks: warping.vote(job, queries.numbers, slacks)]
        elif self._is_wide and is_indexed:
            counts = inputs.widths[:, self._coded]
            self._searches = [self._wide_search(sets, at, counts[at]) for at in range(len(stack))]
        elif is_indexed:
            self._searches = [_tree_search(sets.of_model(at)) for at in range(len(stack))]

    def predict(self, job: Job, values: Array, bounds: Array) -> Predictions:
        def vote_from(start: int) -> list[Votes]:
            return self._votes(job, values[:, start : start + self._step], (bounds - start).clip(0, self._step))

        with one_blas_thread():
            votes = job.map("finding neighbours", vote_from, range(0, values.shape[1], self._step))
        shares, winners = map(np.concatenate, zip(*(own for some in votes for own in some), strict=True))
        if not self._class_count:
            return Predictions(shares[:, 0] * for_rows(self._units, bounds))
        return Predictions(shares, winners)  # The shares alone cannot tell who won a tied vote.

    def _votes(self, job: Job, values: Array, bounds: Array) -> list[Votes]:
        numbers, codes = self._numbers(job, values, bounds) * for_rows(self._varies, bounds), self._codes(values)
        errors = np.abs(numbers) * for_rows(self._precisions, bounds) + for_rows(self._offsets, bounds)
        slacks, votes = np.linalg.norm(errors, axis=1), []
        if isinstance(self._searches, VoterSets):
            return [vote_in_small_sets(self._searches, QueryPoints(numbers, codes), bounds, slacks)]
        for at in np.flatnonzero(np.diff(bounds)).tolist():
            own = slice(*bounds[at : at + 2])
            votes.append(self._searches[at](job, QueryPoints(numbers[own], codes[:, own]), slacks[own]))
        return votes

    def _voters(self, stack: Stack, numbers: Array, k: int) -> VoterSets:
        bounds, class_count, codes = stack.bounds, stack.class_count, self._codes(stack.values).T
        rows = np.column_stack([numbers, codes, stack.targets])
        order = in_value_order(rows) if len(stack) == 1 else sorted_within(rows, np.arange(len(rows)), bounds)
        is_new_point, targets = first_of_equals(rows[:, :-1], bounds, order), stack.targets[order]
        del rows
        starts = np.flatnonzero(is_new_point | (first_of_equals(targets[:, None], bounds) if class_count else False))
        weights, firsts = np.diff(starts, append=len(order)), order[starts]
        del order
        if class_count:
            groups = for_rows(np.arange(len(stack)) * class_count, bounds) + targets.astype(np.int64)
            ranks = class_ranks(np.cumsum(is_new_point), groups, len(stack), class_count)
            del groups
            classes, totals = targets[starts].astype(np.int64), weights.astype(np.float64)
        else:
            classes, ranks = np.zeros(len(starts), np.int64), np.zeros((len(stack), 1), np.int64)
            totals = np.add.reduceat(targets / for_rows(self._units, bounds), starts)
        each = numbers[firsts], np.ascontiguousarray(codes[firsts]), weights, classes, totals
        tolerances = self._precisions.max(axis=1, initial=_TOLERANCE)
        return VoterSets(*each, starts.searchsorted(bounds), ranks, stack.sizes.clip(max=k), tolerances)

    def _wide_search(self, sets: VoterSets, at: int, counts: Array) -> _Search:
        """`counts` are the set's numbers of categories."""
        voters, order = sets.of_model(at), np.argsort(-counts, kind="stable")
        codes = np.ascontiguousarray(sets.codes[slice(*sets.bounds[at : at + 2])].T[order])
        others = _beside_keys(counts[order].tolist(), voters.numbers.shape[1] if self._measured or self._vectors else 0)
        index = Scan(voters, codes) if others is None else CategoryTrees(voters, codes, others, _kd_tree)
        return lambda _, queries, slacks: index.vote(QueryPoints(queries.numbers, queries.codes[order]), slacks)

    def _numbers(self, job: Job, values: Array, bounds: Array) -> Array:
        """A row for each of the source's, with the vectors first."""
        others = self._inputs.points(job, values[self._rows[self._measured]], bounds)
        if not self._vectors:
            return others
        ends = np.cumsum([0, *(vector.width for _, vector in self._vectors)])
        numbers = np.empty((len(others), ends[-1] + (others.shape[1] if self._measured else 0)))
        numbers[:, ends[-1] :] = others
        for start, (span, vector) in zip(ends, self._vectors, strict=False):
            vector.fill(numbers[:, start : start + vector.width], values[span])
        return numbers

    def _codes(self, values: Array) -> Array:
        return np.nan_to_num(values[self._rows[self._coded]], nan=-1).astype(np.int32)

    def _rounding(self, values: Array, bounds: Array) -> tuple[Array, Array]:
        """How far rounding may move two distances apart in each input: a share of the input, and a fixed amount."""
        (precisions, offsets), place, inputs = np.zeros((2, *self._varies.shape)), 0, self._inputs
        for _, vector in self._vectors:
            own = slice(place, place := place + vector.width)
            precisions[:, own], offsets[:, own] = vector.precision, vector.offset
        for at, (row, places) in enumerate(zip(self._rows[self._measured], place + inputs.starts.T, strict=True)):
            if not inputs.schema.attributes[at].is_category:
                sets = np.flatnonzero(self._varies[np.arange(len(places)), places])
                # Each of two distances is between two rounded values. Standardising rounds whole numbers too.
                shares = 4 * precisions_of(values[row], bounds[:-1])[sets]
                means, deviations, _ = inputs.scales[sets, at].T
                precisions[sets, places[sets]] = np.maximum(shares, 2.0**-50)
                offsets[sets, places[sets]] = shares * np.abs(means / deviations)
        return precisions, offsets


def _each_set(function: np.ufunc, rows: Array, bounds: Array) -> Array:
    """`reduceat` would go through a large table once for each column."""
    return function.reduce(rows, keepdims=True) if len(bounds) == 2 else function.reduceat(rows, bounds[:-1])


def _tree_search(voters: Voters) -> _Search:
    order, tree = _kd_tree(voters.numbers)
    voters = voters.take(order)
    return lambda _, queries, slacks: vote_by_tree(voters, tree, queries.numbers, slacks)


def _kd_tree(points: Array) -> tuple[Array, KdTree]:
    """The points' order in the tree, and the tree."""
    from sklearn.neighbors import KDTree

    _, order, nodes, boxes = KDTree(points, leaf_size=_LEAF_SIZE).get_arrays()
    return order, KdTree(nodes["idx_start"].copy(), nodes["idx_end"].copy(), *np.array(boxes))


def _beside_keys(counts: Sequence[int], numbers: int) -> Sequence[int] | None:
    """Of the attributes' numbers of categories, highest first, those that are not keys. None if trees would not pay."""
    for keys in range(1, min(_MOST_KEYS, len(counts)) + 1):
        # Without numbers, most voters tie, and a scan is the quickest way through them all.
        if numbers and numbers + sum(counts[keys:]) <= _MOST_INPUTS_BESIDE_KEYS:
            return counts[keys:]
    return None
