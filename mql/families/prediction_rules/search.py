"""Sequential covering with a beam search, as in CN2 (Clark and Niblett, 1989).

A beam search finds the best rule, adding one test at a time. The rows that the rule covers are then no longer new, and
the search repeats. Values are put in bins first, so that one histogram of a rule's rows scores every further test.
"""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mql.families.prediction_rules.model import Rule, Terms, covered, judge
from mql.inputs.binning import equal_frequency
from mql.kernels.job import Array, Job
from mql.kernels.prediction_rules.model import COUNT, GAIN, NEW_COUNT, NEW_SUM, PURITY, SUM, WORTH, Cuts, Goal
from mql.mining.supervised.conditions import Among, Range, Term, merged
from mql.mining.supervised.examples import Examples, unit_of

if TYPE_CHECKING:
    from mql.kernels.shrinkage import Spread

# Each rule after the first must add this share of its class, which bounds their number however many rows there are.
_LEAST_NEW_SHARE = 0.01
# Breaking even lies a little below the threshold, so that a rule which just meets it is still worth having.
_LEEWAY = 0.05
# Each test must raise a rule's worth by this factor, which keeps out those that only fit noise.
_PENALTY_FOR_A_TEST = 1.02
_MOST_REVISIONS = 3
MOST_BOUNDS = 1000
# Many categories must differ by so many standard deviations more than by chance. A search gives them many tries.
_DOUBT = 4.0


class BinnedExamples:
    """Attribute a has the bins from starts[a] up to starts[a + 1]: first the missing values, then the others rising."""

    def __init__(self, job: Job, examples: Examples) -> None:
        self.values = examples.values
        self._is_category = [attribute.is_category for attribute in examples.schema.attributes]
        attributes = range(len(self.values))
        job.check_memory(1.5 * self.values.nbytes, "learn from fewer rows, with SAMPLE")
        tops = job.map("binning", lambda at: _tops(self.values[at], self._is_category[at]), attributes)
        self.starts = np.cumsum([0, *(1 + len(own) for own in tops)])
        # The largest value in each bin.
        self._tops = np.concatenate([np.append(np.nan, own) for own in tops])
        self.bins = np.empty((len(examples), len(tops)), np.int32)

        def place(at: int) -> None:
            values = self.values[at]
            self.bins[:, at] = self.starts[at] + np.where(np.isnan(values), 0, 1 + np.searchsorted(tops[at], values))

        job.map("binning", place, attributes)
        self.rows = np.arange(len(examples), dtype=np.int32)
        owners = np.repeat(attributes, np.diff(self.starts))
        self._category_bins = np.flatnonzero(np.array(self._is_category)[owners] & ~np.isnan(self._tops))
        self._category_owners = owners[self._category_bins]
        self._category_counts = np.bincount(self._category_owners, minlength=len(tops))

    def priors(self, histogram: Array, spread_of: Callable[[], "Spread"]) -> Array:
        """For each attribute of many categories, how far their means are shrunken, as `prior_rows` gives it."""
        from mql.kernels.shrinkage import FEW_CATEGORIES, find_prior_rows

        priors, many = np.zeros(len(self.values)), np.flatnonzero(self._category_counts > FEW_CATEGORIES)
        if not len(many):
            return priors
        spread = spread_of()
        for at in many.tolist():
            cells = np.ascontiguousarray(histogram[self.starts[at] : self.starts[at + 1], NEW_COUNT : NEW_SUM + 1])
            priors[at] = find_prior_rows(cells, np.arange(1, len(cells)), cells.sum(axis=0), spread, _DOUBT)
        return priors

    def order(self, histogram: Array, priors: Array, centre: float) -> Array:
        """The bins, with each attribute's categories sorted by their shrunken mean, so that good sets are runs."""
        order, own = np.arange(len(histogram)), histogram[self._category_bins]
        added = np.where(priors < np.inf, priors, 0.0)[self._category_owners]
        new_means = (own[:, NEW_SUM] + added * centre) / np.maximum(own[:, NEW_COUNT] + added, 1)
        means = np.where(own[:, NEW_COUNT] > 0, new_means, own[:, SUM] / np.maximum(own[:, COUNT], 1))
        order[self._category_bins] = self._category_bins[np.lexsort((means, self._category_owners))]
        return order

    def term(
        self, histogram: Array, order: Array, attribute: int, last: int, from_top: bool, with_missing: bool
    ) -> Term:
        """A cut, as `Cuts` describes it, in the attribute's own values."""
        first, end = self.starts[attribute] + 1, self.starts[attribute + 1]
        run = order[:0] if last < 0 else order[last:end] if from_top else order[first : last + 1]
        if self._is_category[attribute]:
            return self._among(histogram, attribute, run, with_missing)
        if last < 0:
            return Range(attribute, math.inf, math.inf, with_missing)
        if histogram[run, COUNT].sum() == histogram[first:end, COUNT].sum():
            return Range(attribute, None, math.inf, with_missing)
        if from_top:
            return Range(attribute, float(self._tops[last - 1]), math.inf, with_missing)
        return Range(attribute, None, float(self._tops[last]), with_missing)

    def within(self, rows: Array, terms: Terms) -> Array:
        """Those of the rows that meet terms which were made here, and so never part the values of a bin."""
        from mql.kernels.prediction_rules.cuts import keep_rows

        for term in terms:
            first, end = self.starts[term.attribute : term.attribute + 2]
            kept = np.empty(len(rows), np.int32)
            rows = kept[: keep_rows(self.bins, term.attribute, first, term.holds(self._tops[first:end]), rows, kept)]
        return rows

    def _among(self, histogram: Array, attribute: int, run: Array, with_missing: bool) -> Among:
        """Categories that none of the rule's rows have may go either way, and go the way that is shorter to write."""
        missing, end = self.starts[attribute : attribute + 2]
        is_dropped = histogram[missing:end, COUNT] > 0
        kept = run[is_dropped[run - missing]]
        is_dropped[0] = is_dropped[run - missing] = False
        # A set that takes in missing values is written as NOT IN, with a test for NULL that is about four names long.
        is_shorter = not histogram[missing, COUNT] and np.count_nonzero(is_dropped) + 4 < len(kept)
        if is_shorter or (with_missing and len(kept)):
            kept, with_missing = missing + 1 + np.flatnonzero(~is_dropped[1:]), True
        return Among(attribute, frozenset(self._tops[kept].astype(int).tolist()), with_missing)


def _tops(values: Array, is_category: bool) -> Array:
    # Adding 0 makes -0 into 0, or the order of rows would pick which is shown.
    distinct, counts = np.unique(values[~np.isnan(values)] + 0.0, return_counts=True)
    if is_category or len(distinct) <= MOST_BOUNDS:
        return distinct
    return distinct[np.array([*equal_frequency(counts, MOST_BOUNDS)[1:], len(distinct)]) - 1]


class Scored(NamedTuple):
    score: float
    terms: Terms


class _Candidate(NamedTuple):
    gain: float
    terms: Terms
    rows: Array


class Beam:
    """After `search`, `best` is the worthiest rule that meets the goal, and `purest` the one of highest purity."""

    def __init__(
        self,
        job: Job,
        binned: BinnedExamples,
        targets: Array,
        uncovered: Array,
        goal: Goal,
        qualifies: Callable[[Array], bool],
    ) -> None:
        self._job, self._binned, self._targets, self._fresh, self._goal = job, binned, targets, uncovered, goal
        self._qualifies = qualifies
        self.best: Terms | None = None
        self.purest = Scored(-math.inf, ())
        self._least_worth = self._to_beat = 0.0

    def search(self, depth: int, width: int, least_worth: float) -> None:
        """A rule must be worth `least_worth` for each of its tests, and once more for itself."""
        self._least_worth = least_worth
        beam = [_Candidate(0.0, (), self._binned.rows)]
        for _ in range(depth - 1):
            beam = self._most_promising([child for parent in beam for child in self._narrow(parent, width)], width)
        for parent in beam:
            self._narrow(parent, 0)
        for _ in range(_MOST_REVISIONS):
            if not self._revise():
                break

    def _revise(self) -> bool:
        """Drop or replace each test in turn, since an early one was chosen without knowing the later ones."""
        before = self.best
        for term in before or ():
            if self.best and term in self.best:
                others = tuple(other for other in self.best if other != term)
                self._narrow(_Candidate(0.0, others, self._binned.within(self._binned.rows, others)), 0)
        return self.best is not before

    def _most_promising(self, children: list[_Candidate], width: int) -> list[_Candidate]:
        """Children come with their parent's rows, and only those that are kept get their own."""
        kept: dict[frozenset[Term], _Candidate] = {}
        for child in sorted(children, key=lambda child: -child.gain):
            if len(kept) < width and (key := frozenset(merged(child.terms))) not in kept:
                kept[key] = child._replace(rows=self._binned.within(child.rows, child.terms[-1:]))
        return list(kept.values())

    def _narrow(self, parent: _Candidate, width: int) -> list[_Candidate]:
        """Consider the parent as it is and with one more test, and give its most promising children."""
        histogram, order, cuts, worth = self._job.run("searching", lambda: self._find_cuts(parent.rows))

        def leading(merit: int, number: int, is_wanted: Callable[[float], bool] = lambda _: True) -> Iterator[Scored]:
            for at in np.argsort(-cuts.score[merit], kind="stable")[:number].tolist():
                score, last, from_top, with_missing = (array.item(merit, at) for array in cuts)
                if score > -math.inf and is_wanted(score):
                    term = self._binned.term(histogram, order, at, last, from_top, with_missing)
                    yield Scored(score, (*parent.terms, term))

        tests = len(parent.terms)
        if self._would_win(worth, tests):
            self._offer(worth, parent.terms, parent.rows)
        for worth, terms in leading(WORTH, 2, lambda worth: self._would_win(worth, tests + 1)):
            self._offer(worth, terms, self._binned.within(parent.rows, terms[-1:]))
        self.purest = next(leading(PURITY, 1, lambda purity: purity > self.purest.score), self.purest)
        return [_Candidate(parent.gain + gain, terms, parent.rows) for gain, terms in leading(GAIN, width)]

    def _would_win(self, worth: float, tests: int) -> bool:
        return worth > self._least_worth * (1 + tests) and _penalised(worth, tests) > self._to_beat

    def _offer(self, worth: float, terms: Terms, rows: Array) -> None:
        if self._qualifies(rows):
            self.best, self._to_beat = terms, _penalised(worth, len(terms))

    def _find_cuts(self, rows: Array) -> tuple[Array, Array, Cuts, float]:
        from mql.kernels.prediction_rules.cuts import fill_histogram, find_cuts

        binned, shape = self._binned, (3, len(self._binned.values))
        # Sums of squares lose least when they are measured from among the values.
        centre = self._targets[rows[0]] if self._goal.is_regression else 0.0
        histogram = np.zeros((binned.starts[-1], 6))
        fill_histogram(binned.bins, self._targets, self._fresh, rows, centre, histogram, self._job.cancelled)
        whole = histogram[: binned.starts[1]].sum(axis=0)
        priors = binned.priors(histogram, lambda: self._new_spread(rows, whole))
        order = binned.order(histogram, priors, whole[NEW_SUM] / max(whole[NEW_COUNT], 1))
        cuts = Cuts(np.full(shape, -np.inf), np.zeros(shape, np.int64), np.zeros(shape, bool), np.zeros(shape, bool))
        worth = find_cuts(self._goal, histogram, binned.starts, order, whole, np.empty(6), cuts)
        cuts.score[:, priors == np.inf] = -np.inf
        return histogram, order, cuts, worth

    def _new_spread(self, rows: Array, whole: Array) -> "Spread":
        from mql.kernels.shrinkage import Spread

        if self._goal.is_regression:
            return Spread.of(self._targets[rows[self._fresh[rows]]])
        error = float(whole[NEW_SUM] * (1 - whole[NEW_SUM] / max(whole[NEW_COUNT], 1)))
        return Spread(error, 1.0, float(whole[NEW_COUNT]) / error - 6 if error else 0.0)


def _penalised(worth: float, tests: int) -> float:
    return worth / _PENALTY_FOR_A_TEST**tests


class RuleThresholds(NamedTuple):
    least_count: int
    least_confidence: float
    most_rmse: float
    depth: int
    width: int

    def met_by(self, rule: Rule) -> bool:
        is_accurate = rule.accuracy >= self.least_confidence if rule.shares.size else rule.accuracy <= self.most_rmse
        return rule.count >= self.least_count and is_accurate


class FoundRules(NamedTuple):
    rules: list[Rule]
    # The most accurate rule that was seen with enough support, if any has that.
    closest: Rule | None


def find_rules(job: Job, examples: Examples, thresholds: RuleThresholds) -> FoundRules:
    """A rule is judged by itself on all rows, so each class can be covered apart from the others."""
    labels: list[int | None] = [None] if len(examples) >= thresholds.least_count else []
    if examples.schema.class_count:
        labels = [*np.flatnonzero(np.bincount(examples.targets) >= thresholds.least_count).tolist()]
    else:  # Sums of doubles depend on their order.
        examples = examples.shuffled(job, 0)
    binned = BinnedExamples(job, examples)
    each = job.map("finding rules", lambda label: _cover(job, binned, examples, label, thresholds), labels)
    closest = min((found.closest for found in each if found.closest), key=Rule.rank, default=None)
    rules = sorted((rule for found in each for rule in found.rules), key=Rule.rank)
    if not rules and closest and thresholds.met_by(closest):
        rules = [closest]
    return FoundRules(_without_unused(rules, examples), closest)


def _cover(
    job: Job, binned: BinnedExamples, examples: Examples, label: int | None, thresholds: RuleThresholds
) -> FoundRules:
    targets, goal = _goal_for(examples, label, thresholds)
    size = len(examples) if label is None else int(targets.sum())
    least_new = math.ceil(max(thresholds.least_count / 2, _LEAST_NEW_SHARE * size))
    # The rows left over always hold some rule by chance, so each test of a later rule must add a least worth.
    least_gain = -0.08 * goal.break_even if label is None else 0.3 * (1 - goal.break_even)
    uncovered, rules = np.ones(len(examples), bool), list[Rule]()

    def judged(terms: Terms) -> Rule:
        return judge(examples, terms, binned.within(binned.rows, terms), label)

    def search(goal: Goal, least_worth: float) -> Beam:
        beam = Beam(
            job, binned, targets, uncovered, goal, lambda rows: thresholds.met_by(judge(examples, (), rows, label))
        )
        beam.search(thresholds.depth, thresholds.width, least_worth)
        return beam

    beam = search(goal, 0.0)
    closest = min(judged(()), judged(beam.purest.terms), key=Rule.rank)
    while beam.best is not None:
        rules.append(judged(beam.best))
        uncovered[binned.within(binned.rows, beam.best)] = False
        beam = search(goal._replace(least_new=least_new), least_new * least_gain)
    return FoundRules(rules, closest)


def _goal_for(examples: Examples, label: int | None, thresholds: RuleThresholds) -> tuple[Array, Goal]:
    """The targets and the goal as the kernels take them. A rule is worth nothing unless it beats having no tests."""
    if label is not None:
        targets = (examples.targets == label).astype(np.float64)
        break_even = max((1 - _LEEWAY) * thresholds.least_confidence, float(targets.mean()))
        return targets, Goal(False, thresholds.least_count, 1, thresholds.least_confidence, break_even)
    unit = unit_of(examples.targets)
    targets = examples.targets / unit
    # The targets are now within 2 of 0, so no error can be larger.
    allowed, variance = min(thresholds.most_rmse / unit, 2.0) ** 2, float(targets.var())
    # Even RMSE 0 must leave a perfect rule some worth.
    break_even = max(min((1 + _LEEWAY) * allowed, variance), 1e-18 * variance, 1e-300)
    return targets, Goal(True, thresholds.least_count, 1, -allowed, -break_even)


def _without_unused(rules: list[Rule], examples: Examples) -> list[Rule]:
    """Leave out each rule that is not the first to match any row that it gets right."""
    kept, uncovered = [], np.ones(len(examples), bool)
    for rule in rules:
        rows = covered(rule.terms, examples.values) & uncovered
        if np.any(examples.targets[rows] == rule.prediction) if rule.shares.size else rows.any():
            kept.append(rule)
            uncovered &= ~rows
    return kept
