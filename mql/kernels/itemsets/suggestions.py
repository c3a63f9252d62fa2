"""What rules suggest for baskets."""

import numpy as np

from mql.kernels.itemsets.model import Baskets
from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job
from mql.kernels.links import Links


def suggest(job: Job, baskets: Baskets, lhs: Baskets, rhs: Baskets, item_count: int) -> Array:
    """Rows of (basket, item, rule): each item that a basket lacks, with the first rule that leads it there."""
    counts = np.bincount(baskets.items[baskets.items >= 0], minlength=item_count)
    rules_by_item = Links.of(_rarest_items(lhs, counts), np.arange(lhs.size), item_count)
    kept = [0]

    def work(part: tuple[int, int]) -> Array:
        start, stop = part
        found, held, best = [np.empty((0, 3), np.int64)], np.full(item_count + 1, -1), np.full(item_count, -1)
        while start < stop and not job.cancelled[0]:
            out = np.empty((item_count + (1 << 16), 3), np.int64)
            start, size = _suggest(baskets, start, stop, lhs, rhs, rules_by_item, held, best, out, job.cancelled)
            found.append(out[:size].copy())
            kept.append(size)
            job.check_memory(64 * sum(kept), "predict for fewer baskets, or keep fewer rules")
        return np.concatenate(found)

    return np.concatenate(job.map("applying rules", work, job.ranges(baskets.size, 256, per_thread=8)))


def _rarest_items(itemsets: Baskets, counts: Array) -> Array:
    """-1 for an itemset with an unknown item."""
    if not itemsets.size:
        return np.empty(0, np.int64)
    keys = np.append(counts, 0)[itemsets.items].astype(np.int64) << 32 | (itemsets.items + 1)
    return (np.minimum.reduceat(keys, itemsets.starts[:-1]) & 0xFFFFFFFF) - 1


@kernel
def _suggest(
    baskets: Baskets,
    start: int,
    stop: int,
    lhs: Baskets,
    rhs: Baskets,
    rules_by_item: Links,
    held: Array,
    best: Array,
    out: Array,
    cancelled: Array,
) -> tuple[int, int]:
    """Returns the basket at which the room ran out, and the rows written."""
    size = 0
    for basket in range(start, stop):
        if size + len(best) > len(out) or cancelled[0]:
            return basket, size
        first = size
        for item in baskets.items[baskets.starts[basket] : baskets.starts[basket + 1]]:
            held[item] = basket
        for item in baskets.items[baskets.starts[basket] : baskets.starts[basket + 1]]:
            for rule in rules_by_item.targets[rules_by_item.starts[item] : rules_by_item.starts[item + 1]]:
                matches = item >= 0
                for needed in lhs.items[lhs.starts[rule] : lhs.starts[rule + 1]]:
                    matches &= held[needed] == basket
                for offered in rhs.items[rhs.starts[rule] : rhs.starts[rule + 1]][: len(best) * matches]:
                    if held[offered] != basket:
                        if best[offered] < 0:
                            best[offered] = size
                            out[size, 0], out[size, 1], out[size, 2] = basket, offered, rule
                            size += 1
                        out[best[offered], 2] = min(out[best[offered], 2], rule)
        for row in range(first, size):
            best[out[row, 1]] = -1
    return stop, size
