"""The first pass of the Partition algorithm (Savasere, Omiecinski and Navathe, 1995), for itemsets and sequences.

A pattern in c groups is in at least c / n of those of some one of n shards. All shards get that same threshold, so a
small one finds little and not much; and groups are dealt out by a hash, so no shard is unlike the others.
"""

from collections.abc import Callable

import numpy as np

from mql.inputs.baskets.data import BasketData
from mql.inputs.baskets.sharded import BasketShards
from mql.kernels.job import Array, Job, LimitError

_BYTES_A_CANDIDATE = 100
# Beyond twice what a result may hold, and so many more, counting them all would be in vain.
SPARE_CANDIDATES = 1_000_000


def local_patterns(
    job: Job, data: BasketShards, min_count: int, search: Callable[[Job, BasketData, int], Array]
) -> Array:
    """The union of the forests that `search` finds at the local threshold. Raises LimitError if that is too large."""
    from mql.kernels.forests import merged

    threshold = -(-min_count // data.count)
    most = int(min(job.memory_limit / _BYTES_A_CANDIDATE, 2 * job.max_patterns + SPARE_CANDIDATES))

    def merge(first: Array, second: Array) -> Array:
        if len(union := merged(first, second)) > most:
            raise LimitError(
                f"the shards give more than {most:,} candidate patterns",
                "raise SUPPORT, or SET memory_limit and max_patterns higher",
            )
        return union

    return data.fold(job, "searching shards", lambda site, shard: search(site.bounded(most), shard, threshold), merge)


def count_of_last(counts: Array, top: int, min_count: int) -> int:
    """A threshold that the first `top` of all patterns reach, given the true counts of some."""
    return max(min_count, int(np.partition(counts, -top)[-top])) if len(counts) >= top else min_count
