"""A method is a generator of passes over one partition's points, and does not know where those lie."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mql.kernels.job import Array, Job

Outcome = TypeVar("Outcome")

ROWS_PER_TASK = 1 << 15


@dataclass
class Block:
    """Some complete rows, in the columns' own units."""

    raw: Array
    # What a pass may leave for the next, to spare it work. Only a block in memory lasts that long.
    memo: dict[int, Any] = field(default_factory=dict)

    def map(self, job: Job, stage: str, work: Callable[[int, Array], Outcome]) -> list[Outcome]:
        """On all threads, a few rows at a time. `work` also gets the number of the first."""
        starts = range(0, max(len(self.raw), 1), ROWS_PER_TASK)
        return job.map(stage, lambda start: work(start, self.raw[start : start + ROWS_PER_TASK]), starts)


class Pass(NamedTuple):
    """`work` and `merge` may travel to an executor."""

    stage: str
    work: Callable[[Job, Block], Any]
    merge: Callable[[Any, Any], Any]
    # Whether the summaries must be merged in the order of their blocks.
    is_ordered: bool = False


# Each pass is sent its merged summary.
Passes = Generator[Pass, Any, Outcome]
# From a job, the partition's number of rows, and whether the passes run on other machines.
Method = Callable[[Job, int, bool], Passes[Outcome]]


def run_over(job: Job, passes: Passes[Outcome], blocks: Callable[[], Iterable[Block]]) -> Outcome:
    """`blocks` gives at least one, each time that it is called."""
    summary = None
    while True:
        try:
            step = passes.send(summary)
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome
        summary = reduce(step.merge, (step.work(job, block) for block in blocks()))


def in_memory(job: Job, passes: Passes[Outcome], raw: Array) -> Outcome:
    return run_over(job, passes, [Block(raw)].__iter__)


def sorted_rows() -> Passes[Array]:
    """For a partition that is no larger than a sample. Sorted rows give one result whatever order they came in."""
    from mql.kernels.clusters.sampling import in_value_order

    raw: Array = yield Pass("reading points", lambda _, block: block.raw, lambda *both: np.concatenate(both))
    return raw[in_value_order(raw)]


def pairwise_merge(*merges: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For summaries that are tuples."""
    return lambda one, other: tuple(merge(*both) for merge, *both in zip(merges, one, other, strict=True))
