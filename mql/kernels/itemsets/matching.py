"""Given itemsets against baskets: how many hold each, what they are worth, and what rules suggest."""

from typing import NamedTuple

import numpy as np

from mql.kernels.itemsets.model import Baskets
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.links import Links

_LIMBS, _LIMB_BITS = 3, 26


class Amounts(NamedTuple):
    """For each entry of the baskets, the row that it came from and that row's amount."""

    rows: Array
    values: Array
    # The greatest finite size among the amounts of all baskets, and not only of these.
    largest: float


class _Entries(NamedTuple):
    """The baskets' entries by item, then by basket. Those of item i begin at `starts[i]`."""

    starts: Array
    baskets: Array
    # Empty without amounts.
    rows: Array
    limbs: Array


def tally(
    job: Job, baskets: Baskets, itemsets: Baskets, item_count: int, amounts: Amounts | None = None
) -> tuple[Array, Array]:
    """For each itemset, the baskets that hold it; and in those, the sum of the amounts of its items' rows.

    A sum comes in parts, the largest first, which can be added to those of other baskets without rounding.
    """
    entries = np.flatnonzero(baskets.items >= 0)
    entries = np.sort(baskets.items[entries].astype(np.int64) << 32 | entries)
    starts, entries = np.searchsorted(entries, np.arange(item_count + 1) << 32), entries & 0xFFFFFFFF
    rows, limbs = (
        (amounts.rows[entries], _exact_parts(amounts.values[entries], amounts.largest))
        if amounts
        else (entries[:0], np.empty((0, _LIMBS)))
    )
    by_item = _Entries(starts, baskets.owners()[entries], rows, limbs)
    rarest, longest = _rarest_items(itemsets, np.diff(starts)), np.diff(itemsets.starts).max(initial=0)
    counts, sums = np.zeros(itemsets.size, np.int64), np.zeros((itemsets.size, _LIMBS))

    def work(part: tuple[int, int]) -> None:
        cursors, counted = np.empty(longest, np.int64), np.full(rows.max(initial=0) + 1, -1, np.int32)
        _tally(by_item, itemsets, rarest, *part, cursors, counted, counts, sums, job.cancelled)

    job.map("counting patterns", work, job.ranges(itemsets.size, 16, per_thread=8))
    return counts, sums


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


def _exact_parts(values: Array, largest: float) -> Array:
    """Split numbers into parts on fixed grids. Sums of those are exact, so the order of rows cannot change them."""
    finite = np.where(np.isfinite(values), values, 0)
    _, exponent = np.frexp(max(largest, 1e-200))
    parts = np.empty((len(values), _LIMBS))
    for limb in range(_LIMBS):
        grid = 2.0 ** (int(exponent) - _LIMB_BITS * (limb + 1))
        parts[:, limb] = np.trunc(finite / grid) * grid
        finite = finite - parts[:, limb]
    parts[np.isinf(values), 0] = values[np.isinf(values)]
    return parts


@kernel
def _tally(
    entries: _Entries,
    itemsets: Baskets,
    rarest: Array,
    start: int,
    stop: int,
    cursors: Array,
    counted: Array,
    counts: Array,
    sums: Array,
    cancelled: Array,
) -> None:
    for itemset in range(start, stop):
        if rarest[itemset] < 0 or cancelled[0]:
            continue
        items, previous = itemsets.items[itemsets.starts[itemset] : itemsets.starts[itemset + 1]], -1
        for at in range(len(items)):
            cursors[at] = entries.starts[items[at]]
        for basket in entries.baskets[entries.starts[rarest[itemset]] : entries.starts[rarest[itemset] + 1]]:
            holds, previous = basket != previous, basket
            for at in range(len(items)):
                if holds:
                    end = entries.starts[items[at] + 1]
                    cursors[at] = _gallop(entries.baskets, cursors[at], end, basket)
                    holds = cursors[at] < end and entries.baskets[cursors[at]] == basket
            counts[itemset] += holds
            for at in range(len(items) if holds and len(entries.rows) else 0):
                for entry in range(cursors[at], entries.starts[items[at] + 1]):
                    if entries.baskets[entry] != basket:
                        break
                    if counted[entries.rows[entry]] != itemset:  # A row below two of the categories counts once.
                        counted[entries.rows[entry]] = itemset
                        for limb in range(_LIMBS):
                            sums[itemset, limb] += entries.limbs[entry, limb]


@inline
def _gallop(values: Array, at: int, end: int, wanted: int) -> int:
    """The first place from `at` whose value is not below `wanted`, found in time logarithmic in how far it is."""
    step = 1
    while step:
        if at + step <= end and values[at + step - 1] < wanted:
            at, step = at + step, 2 * step
        else:
            step //= 2
    return at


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
