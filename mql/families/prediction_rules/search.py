"""Sequential covering with a beam search, as in CN2 (Clark and Niblett, 1989), for all the sets of a stack at once.

A beam search finds the best rule, adding one test at a time. The rows that the rule covers are then no longer new, and
the search repeats. Values are put in bins first, so that one histogram of a rule's rows scores every further test.
"""

import math
from concurrent.futures import CancelledError
from functools import partial
from typing import NamedTuple

import numpy as np

from mql.binder.options import Amount
from mql.families.prediction_rules.model import Matcher, PredictionRules, RuleFigures, RuleLists, sorted_within
from mql.inputs.binning import equal_frequency
from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array, Job, read_only
from mql.kernels.prediction_rules.model import (
    ATTRIBUTE,
    CUT,
    FIRST_OF_BEAM,
    GOAL,
    HIGH,
    LOW,
    MASK,
    PAST_ALL_BINS,
    TESTS,
    Beam,
    BinnedRows,
    RuleHistogram,
)
from mql.mining.supervised.conjunctions import Conjunctions
from mql.mining.supervised.stacks import Stack, cut_by_weight, thread_capacity

# Each rule after the first must add this share of its class, which bounds their number however many rows there are.
_LEAST_NEW_SHARE = 0.01
# Breaking even lies a little below the threshold, so that a rule which just meets it is still worth having.
_LEEWAY = 0.05
MOST_BOUNDS = 1000
# Fewer values are too little work to share among threads.
_FEW_VALUES = 2000
_FINDING = "finding rules"


class RuleOptions(NamedTuple):
    # None where it is to be chosen for each set.
    support: Amount | None
    least_confidence: float
    most_rmse: float | None
    depth: int
    width: int

    def least_count(self, size: int) -> int:
        # In a small table 1% is a row or two, and any accident would make a rule.
        return self.support.at_least(size) if self.support else math.ceil(max(size / 100, math.sqrt(size) / 2))


class FoundRules(NamedTuple):
    # By set, and then the more accurate first, then the larger.
    rules: PredictionRules
    # For each set without a rule: the most accurate one that was seen with enough support, if any has that.
    closest: PredictionRules
    # For each set.
    most_rmse: Array


def find_rules(job: Job, stack: Stack, options: RuleOptions) -> FoundRules:
    """A rule is judged by itself on all rows, so each class can be covered apart from the others."""

    def shuffled() -> Stack:
        return stack.take(_order_by(stack.hashes(0), stack), stack.sizes)

    def find() -> FoundRules:
        job.check_memory(1.5 * 8 * len(stack.values) * int(stack.sizes.max()), "learn from fewer rows, with SAMPLE")
        # Sums of doubles depend on their order.
        own = stack if stack.class_count else job.run("shuffling rows", shuffled)
        bins = _Bins(job, own)
        covering = job.run(_FINDING, partial(_Covering, own, options))
        each = job.map(_FINDING, partial(covering.cover, job, bins), covering.labels)
        return job.run(_FINDING, partial(covering.finish, job, bins, [one for rounds in each for one in rounds]))

    return job.run(_FINDING, find) if stack.values.size < _FEW_VALUES else find()


def learn_lists(options: RuleOptions, job: Job, stack: Stack) -> RuleLists:
    """A model for each set, found in runs that fit in memory."""
    # At worst each row has a rule, and each test a mask as long as any.
    words = MASK + 1 + int(stack.sizes.max()) // 64
    row_bytes = 8 * (3 * len(stack.values) + 16 + 3 * stack.class_count + options.depth * words)
    conditions, figures = [], []
    for run in cut_by_weight(stack.sizes * row_bytes, thread_capacity(job)):
        rules = find_rules(job, stack if len(run) == len(stack) else stack.only(run), options).rules
        conditions.append(rules.conditions)
        figures.append(rules.figures._replace(sets=run[rules.figures.sets]))
    joined = Conjunctions(*map(np.concatenate, zip(*conditions, strict=True)))
    return RuleLists.of(job, stack, PredictionRules(joined, RuleFigures.joined(figures)))


class _Bins:
    """As `BinnedRows` has them. Each set has its own."""

    def __init__(self, job: Job, stack: Stack) -> None:
        from mql.kernels.prediction_rules.matching import place_in_bins

        self.is_category = np.array([attribute.is_category for attribute in stack.schema.attributes])
        self.bins = np.empty(stack.values.shape[::-1], np.int32)

        def place(at: int) -> tuple[Array, Array]:
            values = np.ascontiguousarray(stack.values[at])
            tops, bounds = _tops(values, stack, self.is_category[at])
            place_in_bins(read_only(values), read_only(stack.bounds), tops, bounds, self.bins, at)
            return tops, bounds[1:] - bounds[:-1]

        tops, counts = zip(*job.map("binning", place, range(len(stack.values))), strict=True)
        self.starts = np.zeros((len(stack), len(tops) + 1), np.int64)
        self.starts[:, 1:] = (1 + np.array(counts)).cumsum(axis=0).T
        self.words = int(np.max(counts)) // 64 + 1
        # The largest value in bin b is tops[firsts[attribute, set] + b].
        self._tops = np.concatenate([[np.nan], *tops])
        self._firsts = bounds_of(np.concatenate(counts))[:-1].reshape(len(tops), -1)

    def conjunctions(self, tests: Array, sizes: Array, sets: Array) -> Conjunctions:
        """Rules of so many tests, as the kernels write them, in the attributes' own values."""
        attributes, masks = tests[:, ATTRIBUTE].copy(), tests[:, MASK:]
        firsts, is_category = self._firsts[attributes, sets.repeat(sizes)], self.is_category[attributes]
        lows, highs = (
            np.where(own == PAST_ALL_BINS, np.inf, self._tops[(firsts + own) * ((own > 0) & (own < PAST_ALL_BINS))])
            for own in (tests[:, LOW], tests[:, HIGH])
        )
        listing = is_category.nonzero()[0]
        bits = np.unpackbits(masks[listing].astype("<i8").view(np.uint8), axis=1, bitorder="little")
        places, members = bits[:, 1:].nonzero()
        categories = self._tops[firsts[listing[places]] + 1 + members].astype(np.int64)
        counts = np.bincount(listing[places], minlength=len(tests))
        return Conjunctions(sizes, attributes, lows, highs, masks[:, 0] & 1 == 1, counts, categories)


def _tops(values: Array, stack: Stack, is_category: bool) -> tuple[Array, Array]:
    """The largest value of each bin, and the bounds of each set's among them."""
    ordered = sorted_within(values.copy(), stack.sizes)
    is_top = np.append(ordered[:-1] != ordered[1:], True)
    is_top[stack.bounds[1:] - 1] = True
    places = (is_top & (ordered == ordered)).nonzero()[0]
    bounds = places.searchsorted(stack.bounds)
    if not is_category and len(crowded := (bounds[1:] - bounds[:-1] > MOST_BOUNDS).nonzero()[0]):
        is_kept = np.ones(len(places), bool)
        for at in crowded.tolist():
            own = slice(*bounds[at : at + 2])
            starts = equal_frequency(
                np.ediff1d(places[own], to_begin=places[own][0] + 1 - stack.bounds[at]), MOST_BOUNDS
            )
            is_kept[own] = False
            is_kept[own][np.array(starts) - 1] = True
        places = places[is_kept]
        bounds = places.searchsorted(stack.bounds)
    # Adding 0 makes -0 into 0, or the order of rows would pick which is shown.
    return ordered[places] + 0.0, bounds


def _order_by(keys: Array, stack: Stack) -> Array:
    """The rows by set, and then by key."""
    return keys.argsort() if len(stack) == 1 else stack.within_sets(keys.argsort())


class _Round(NamedTuple):
    """A rule for each of some sets."""

    figures: RuleFigures
    # The tests of all the rules, and how many each has.
    tests: Array
    sizes: Array
    # Whether the search found it worth having. The others are only the closest to that.
    is_worthy: Array


class _Covering:
    def __init__(self, stack: Stack, options: RuleOptions) -> None:
        self._options, self._goals = options, np.zeros(len(stack), GOAL)
        sizes, places = np.unique(stack.sizes, return_inverse=True)
        least = np.array([min(options.least_count(size), size + 1) for size in sizes.tolist()])[places]
        goals = self._goals
        goals["set"], goals["first_row"], goals["size"] = np.arange(len(stack)), stack.bounds[:-1], stack.sizes
        goals["least_count"], goals["least_new"], goals["purest"] = least, 1, -np.inf
        self._stack = stack
        self._all = RuleFigures.of(self._stack, np.ones(len(stack.targets), bool))
        self._ordered, self._ranks, self._scaled = np.empty(0), np.empty(0, np.int32), np.empty(0)
        if stack.class_count:
            goals["least_purity"] = options.least_confidence
            self._counts = np.rint(self._all.shares * stack.sizes[:, None])
        else:
            self._aim_at_values()
            self._counts = stack.sizes[:, None]
        self.labels: list[int] = (self._counts >= least[:, None]).any(axis=0).nonzero()[0].tolist()

    def _aim_at_values(self) -> None:
        from mql.kernels.prediction_rules.figures import summarise

        stack, goals, most = self._stack, self._goals, self._options.most_rmse
        order = _order_by(stack.targets, stack)
        self._ordered, self._ranks = stack.targets[order], np.empty(len(order), np.int32)
        self._ranks[order] = np.arange(len(order), dtype=np.int32)
        largest = np.maximum(-self._ordered[stack.bounds[:-1]], self._ordered[stack.bounds[1:] - 1])
        units = np.ldexp(0.5, np.frexp(largest)[1])
        self._scaled = stack.targets / units.repeat(stack.sizes)
        summarise(self._scaled.copy(), stack.bounds[1:].copy(), False, figures := np.empty((2, len(stack))))
        goals["is_regression"], goals["most_rmse"] = 1, self._all.accuracies / 2 if most is None else most
        # The targets are now within 2 of 0, so no error can be larger.
        with np.errstate(over="ignore"):
            allowed = np.float_power(np.minimum(goals["most_rmse"] / units, 2.0), 2)
        variances = figures[1] / stack.sizes
        # Even RMSE 0 must leave a perfect rule some worth.
        break_even = np.maximum(np.minimum((1 + _LEEWAY) * allowed, variances), np.maximum(1e-18 * variances, 1e-300))
        goals["least_purity"], goals["break_even"] = -allowed, -break_even

    def cover(self, job: Job, bins: _Bins, label: int) -> list[_Round]:
        """The rules for one class, or in regression all. Each round finds one more for each set that goes on."""
        from mql.kernels.prediction_rules.beam import search_each

        stack, goals, sizes = self._stack, self._goals.copy(), self._counts[:, label]
        targets = (stack.targets == label).astype(np.float64) if stack.class_count else self._scaled
        if stack.class_count:  # A rule is worth nothing unless it beats having no tests.
            goals["break_even"] = np.maximum((1 - _LEEWAY) * goals["least_purity"], sizes / stack.sizes)
        later = goals.copy()
        later["least_new"] = np.ceil(np.maximum(goals["least_count"] / 2, _LEAST_NEW_SHARE * sizes))
        # The rows left over always hold some rule by chance, so each test of a later rule must add a least worth.
        least_gain = 0.3 * (1 - goals["break_even"]) if stack.class_count else -0.08 * goals["break_even"]
        later["least_worth"], later["purest"] = later["least_new"] * least_gain, np.inf

        goals, is_new, rounds = goals[sizes >= goals["least_count"]], np.ones(len(targets), bool), list[_Round]()
        data = BinnedRows(bins.bins, bins.starts, bins.is_category, targets, is_new, self._ordered, self._ranks)
        histogram, beam = self._buffers(job, bins)
        while len(goals):
            found, is_covered = np.empty((len(goals), *beam.rules.shape[1:]), np.int64), np.zeros(len(targets), bool)
            search_each(goals, data, histogram, beam, found, is_covered, job.cancelled)
            if job.cancelled[0]:
                raise CancelledError
            is_worthy = goals["to_beat"] > 0
            if not rounds and not is_worthy.all():
                rounds.append(self._without_tests(goals["set"][~is_worthy], label, found[0, :0]))
            is_given = is_worthy | (goals["purest"] < np.inf)
            if is_given.any():
                counts = found[:, 0, TESTS] * is_given
                tests = found[:, 1:][np.arange(self._options.depth) < counts[:, None]]
                figures = RuleFigures.of(stack, is_covered, label)
                rounds.append(_Round(figures, tests, counts[is_given], is_worthy[is_given]))
            is_new &= ~is_covered
            goals = later[goals["set"][is_worthy]]
        return rounds

    def finish(self, job: Job, bins: _Bins, rounds: list[_Round]) -> FoundRules:
        stack, goals = self._stack, self._goals
        rounds = rounds or [self._without_tests(np.arange(0), 0, np.empty((0, MASK + 1), np.int64))]
        figures = RuleFigures.joined([own.figures for own in rounds])
        tests, sizes, is_worthy = map(np.concatenate, zip(*(own[1:] for own in rounds), strict=True))
        seen = PredictionRules(bins.conjunctions(tests, sizes, figures.sets), figures)
        errors = -figures.accuracies if stack.class_count else figures.accuracies
        order = np.lexsort((-figures.counts, errors, figures.sets))
        sets, is_worthy = figures.sets[order], is_worthy[order]
        is_closest = (np.diff(sets, prepend=-1) > 0) & (np.bincount(sets, is_worthy)[sets] == 0)
        is_accurate = errors[order] <= (-goals["least_purity"] if stack.class_count else goals["most_rmse"])[sets]
        rules = seen.take(order[is_worthy | (is_closest & is_accurate)])
        # Leave out each rule that is not the first to match any row that it gets right.
        must_get = (rules.figures.predictions.astype(np.int32), stack.targets) if stack.class_count else None
        matcher = Matcher(rules.conditions, rules.figures.sets, len(stack))
        is_used = np.zeros(len(rules.figures.sets) + 1, bool)
        is_used[matcher.first(job, stack.values, stack.bounds, must_get)] = True
        closest = seen.take(order[is_closest & ~is_accurate])
        return FoundRules(rules.take(is_used[:-1].nonzero()[0]), closest, goals["most_rmse"])

    def _without_tests(self, sets: Array, label: int, no_tests: Array) -> _Round:
        figures = self._all.take(sets)
        if self._stack.class_count:
            labels, counts = np.full(len(sets), float(label)), self._counts[sets, label].astype(np.int64)
            figures = figures._replace(predictions=labels, counts=counts, accuracies=figures.shares[:, label])
        return _Round(figures, no_tests.copy(), np.zeros(len(sets), np.int64), np.zeros(len(sets), bool))

    def _buffers(self, job: Job, bins: _Bins) -> tuple[RuleHistogram, Beam]:
        """For one set at a time."""
        size, bin_count, width = int(self._stack.sizes.max()), int(bins.starts[:, -1].max()), self._options.width
        slots, words = FIRST_OF_BEAM + 2 * (width + 1), -(-size // 64)
        shape = slots, self._options.depth + 1, MASK + bins.words
        job.check_memory(8 * (2 * math.prod(shape) + slots * words), "lower BEAM or DEPTH")
        rules, merged, covers = np.empty(shape, np.int64), np.empty(shape, np.int64), np.empty((slots, words), np.int64)
        cuts, ranking = np.zeros((3, len(bins.is_category)), CUT), np.empty((2, width + 1), np.int64)
        rows, spare = np.empty(size, np.int32), np.empty(0 if self._stack.class_count else size)
        return (
            RuleHistogram(np.empty((bin_count, 6)), np.empty(bin_count, np.int64), np.empty(bin_count), cuts),
            Beam(rules, merged, np.empty(slots), covers, ranking, rows, spare),
        )
