"""The examples in bins, so that one pass over a rule's rows prices every way to narrow it."""

import math

import numpy as np

from mql.inputs.binning import equal_frequency
from mql.kernels.job import Array, Job
from mql.kernels.prediction_rules.model import COUNT, FRESH_COUNT, FRESH_SUM, SUM
from mql.mining.supervised.conditions import Among, Range, Term
from mql.mining.supervised.examples import Examples

MOST_BOUNDS = 1000


class Grid:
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
        owners = np.repeat(attributes, np.diff(self.starts))
        self._category_bins = np.flatnonzero(np.array(self._is_category)[owners] & ~np.isnan(self._tops))
        self._category_owners = owners[self._category_bins]

    def order(self, tallies: Array) -> Array:
        """The bins, with each attribute's categories sorted by their mean target, so that good sets are runs."""
        order, own = np.arange(len(tallies)), tallies[self._category_bins]
        fresh_means = own[:, FRESH_SUM] / np.maximum(own[:, FRESH_COUNT], 1)
        means = np.where(own[:, FRESH_COUNT] > 0, fresh_means, own[:, SUM] / np.maximum(own[:, COUNT], 1))
        order[self._category_bins] = self._category_bins[np.lexsort((means, self._category_owners))]
        return order

    def term(self, tallies: Array, order: Array, attribute: int, last: int, from_top: bool, with_missing: bool) -> Term:
        """A cut, as `Cuts` describes it, in the attribute's own values."""
        first, end = self.starts[attribute] + 1, self.starts[attribute + 1]
        run = order[:0] if last < 0 else order[last:end] if from_top else order[first : last + 1]
        if self._is_category[attribute]:
            return self._among(tallies, attribute, run, with_missing)
        if last < 0:
            return Range(attribute, math.inf, math.inf, with_missing)
        if tallies[run, COUNT].sum() == tallies[first:end, COUNT].sum():
            return Range(attribute, None, math.inf, with_missing)
        if from_top:
            return Range(attribute, float(self._tops[last - 1]), math.inf, with_missing)
        return Range(attribute, None, float(self._tops[last]), with_missing)

    def _among(self, tallies: Array, attribute: int, run: Array, with_missing: bool) -> Among:
        """Categories that none of the rule's rows have may go either way, and go the way that is shorter to write."""
        missing, every = self.starts[attribute], np.arange(self.starts[attribute] + 1, self.starts[attribute + 1])
        kept = run[tallies[run, COUNT] > 0]
        dropped = np.setdiff1d(every[tallies[every, COUNT] > 0], kept)
        # A set that takes in missing values is written as NOT IN, with a test for NULL that is about four names long.
        is_shorter = not tallies[missing, COUNT] and len(dropped) + 4 < len(kept)
        if is_shorter or (with_missing and len(kept)):
            kept, with_missing = np.setdiff1d(every, dropped), True
        return Among(attribute, frozenset(self._tops[kept].astype(int).tolist()), with_missing)


def _tops(values: Array, is_category: bool) -> Array:
    # Adding 0 makes -0 into 0, or the order of rows would pick which is shown.
    distinct, counts = np.unique(values[~np.isnan(values)] + 0.0, return_counts=True)
    if is_category or len(distinct) <= MOST_BOUNDS:
        return distinct
    return distinct[np.array([*equal_frequency(counts, MOST_BOUNDS)[1:], len(distinct)]) - 1]
