"""What the sequence kernels take and give.

A pattern grows by *steps*. Step 2 * item adds the item to the last element, and step 2 * item + 1 starts a new
element with it. Patterns travel as a forest in preorder, as itemsets do, whose nodes hold steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mql.kernels.itemsets.model import UNBOUNDED, Kind
from mql.kernels.job import Array
from mql.kernels.links import Links

# The items of an element end at `end`. A pattern that has reached it may go on among the items from `first` up
# to `last`, and one that starts at it must end before `horizon`. All four are places in the array of items.
ELEMENT = np.dtype([(name, np.uint32) for name in ("end", "first", "last", "horizon", "group")])

# Where a pattern's last item was matched, and the farthest horizon of the starts from which it can get there.
OCCURRENCE = np.dtype([("at", np.uint32), ("horizon", np.uint32)])


class Timelines(NamedTuple):
    """All groups end to end: their elements in order of time, and each element's items in rising order."""

    items: Array
    element_of: Array
    elements: Array
    # Each group's first place, and the most items that a group has.
    starts: Array
    longest: int
    # Whether a pattern's earliest occurrence in a group can do all that the later ones can.
    earliest_suffices: bool
    # If so, twice each item, plus 1 where its group has it for the last time. Counting those counts the groups.
    marked: Array
    # Empty, unless some element reaches less far than an earlier one: a month after noon on 30 January is later than a
    # month after the next morning. Then these are the true elements, and the ranges of `elements` are widened to rise.
    uneven: Array


# A size, or for one that the calendar decides, a function that gives the size from each of some times.
GapLimit = float | Callable[[Array], Array]


@dataclass(frozen=True)
class GapLimits:
    """Inclusive, in the units of the times. None for no limit."""

    min_gap: GapLimit | None = None
    max_gap: GapLimit | None = None
    max_span: GapLimit | None = None
    max_step: int | None = None

    @property
    def keep_subpatterns_frequent(self) -> bool:
        """Leaving an element out of a pattern widens a gap, which a greatest gap may not allow.

        Leaving out the first may shorten a span of months.
        """
        return self.max_gap is None and self.max_step is None and not callable(self.max_span)

    @property
    def allow_greedy_matching(self) -> bool:
        """Whether matching an element earlier never leaves less room for the next."""
        return self == GapLimits(self.min_gap) and not callable(self.min_gap)


@dataclass(frozen=True)
class WantedSequences:
    """With `top`, at least the first so many by count, then by the forest's order."""

    min_count: int
    min_elements: int = 1
    max_elements: int = UNBOUNDED
    top: int = 0
    kind: Kind = Kind.ALL
    min_items: int = 1
    max_items: int = UNBOUNDED
    # For rules: the most items before the last element, and in it.
    max_before: int = UNBOUNDED
    max_last: int = UNBOUNDED
    conflicts: Links | None = field(default=None, compare=False)


class StepLists(NamedTuple):
    """Pattern p is `steps[starts[p]:starts[p + 1]]`."""

    starts: Array
    steps: Array


class NestedLists(NamedTuple):
    """Pattern p has the elements from `starts[p]`, and element e the items from `element_starts[e]`."""

    starts: Array
    element_starts: Array
    items: Array

    def as_steps(self) -> StepLists:
        steps = 2 * self.items.astype(np.int64)
        steps[self.element_starts[:-1]] += 1
        return StepLists(self.element_starts[self.starts], steps)
