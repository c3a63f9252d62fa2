"""Given itemsets against baskets: how many hold each, and the sums of their amounts.

The itemsets form a trie, rarest item first, and a basket visits only the paths that it holds.
"""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.itemsets.model import Baskets
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sums import CELL, Sums, add_cell, add_number

# The nodes from `node` to `last` are yet to be looked for, among the entries from `at` on. The entries
# from `start` to `stop` led to the level.
_LEVEL = np.dtype(
    [*((name, np.int64) for name in ("node", "last", "at", "start", "stop", "rows")), ("infinities", np.float64)]
)
_LOW = 2**32 - 1


class Amounts(NamedTuple):
    """For each entry of the baskets, the row that it came from and that row's amount."""

    rows: Array
    values: Array


class AmountSums(NamedTuple):
    """Each itemset's amounts, in a form that can be added to those of other baskets in any order."""

    finite: Sums
    infinities: Array

    def merged(self, other: "AmountSums") -> "AmountSums":
        with np.errstate(invalid="ignore"):
            return AmountSums(self.finite.merged(other.finite), self.infinities + other.infinities)

    def totals(self) -> Array:
        return np.where(self.infinities == 0, self.finite.totals()[:, 0], self.infinities)


class _Trie(NamedTuple):
    """Node 0 is the root. The children of node n are those from `firsts[n]` to `firsts[n + 1]`, in rising rank."""

    ranks: Array
    firsts: Array


class _Entries(NamedTuple):
    """The baskets' entries, each basket's in rising rank."""

    ranks: Array
    ends: Array  # Where each one's basket ends.
    # `leads[starts[r]:starts[r + 1]]` has the first entry of rank r in each basket.
    starts: Array
    leads: Array
    amounts: Amounts  # Empty if there are none.
    group_ends: Array  # Where each group of baskets ends.


class _Path(NamedTuple):
    levels: Array
    sums: Array  # For each level, of the rows on the path so far.
    # A set that shrinks in one step: a row is in it if `rows[places[row]]`, within the level's size, is that row.
    rows: Array
    places: Array


class _Totals(NamedTuple):
    is_wanted: Array
    counts: Array  # A row for each node, and a column for each group.
    sums: Array
    infinities: Array


def count(job: Job, baskets: Baskets, itemsets: Baskets, item_count: int) -> Array:
    """For each itemset, the baskets that hold it. The item -1 is in none."""
    return count_in_groups(job, baskets, np.array([0, baskets.size]), itemsets, item_count)[0]


def count_in_groups(job: Job, baskets: Baskets, bounds: Array, itemsets: Baskets, item_count: int) -> Array:
    """As `count`, with a row for the baskets between each two bounds."""
    nodes, totals = _match(job, baskets, bounds, itemsets, item_count, Amounts(np.empty(0, np.int64), np.empty(0)))
    return totals.counts.T.take(nodes, axis=1)


def sum_amounts(job: Job, baskets: Baskets, itemsets: Baskets, item_count: int, amounts: Amounts) -> AmountSums:
    """For each itemset, the amounts of its items' rows in the baskets that hold it."""
    nodes, totals = _match(job, baskets, np.array([0, baskets.size]), itemsets, item_count, amounts)
    return AmountSums(Sums(totals.sums[nodes, None]), totals.infinities[nodes])


def _match(
    job: Job, baskets: Baskets, bounds: Array, itemsets: Baskets, item_count: int, amounts: Amounts
) -> tuple[Array, _Totals]:
    def lay_out() -> tuple[_Trie, Array, _Entries]:
        is_wanted, ranks = np.zeros(item_count + 1, bool), np.empty(item_count + 1, np.int64)
        is_wanted[itemsets.items] = True
        is_wanted[-1] = False
        sizes = np.zeros(item_count + 1, np.int64)
        count_entries(baskets.items, sizes)
        sizes *= is_wanted
        by_rank = np.argsort(sizes, kind="stable")
        ranks[by_rank] = np.arange(len(ranks))
        entries = _entries_of(baskets, bounds, np.where(is_wanted, ranks, -1), sizes[by_rank], amounts)
        return *_trie_of(job, itemsets, ranks), entries

    trie, nodes, entries = job.run("counting patterns", lay_out)
    size, depth = len(trie.ranks), np.diff(itemsets.starts).max(initial=0) + 1
    job.check_memory(8 * (size + itemsets.size) * (CELL + len(bounds)))
    is_wanted = np.bincount(nodes, minlength=size) > 0
    counts = np.zeros((size, len(bounds) - 1), np.int64)
    totals = _Totals(is_wanted, counts, np.zeros((size, CELL), np.int64), np.zeros(size))
    row_count = entries.amounts.rows.max(initial=0) + 1

    def walk(tops: tuple[int, int]) -> None:
        path = _Path(np.zeros(depth, _LEVEL), np.zeros((depth, CELL), np.int64), *np.zeros((2, row_count), np.int32))
        _walk(trie, entries, tops[0] + 1, tops[1] + 1, path, totals, job.cancelled)

    job.map("counting patterns", walk, job.ranges(int(trie.firsts[1]) - 1, 1, per_thread=8))
    return nodes, totals


def _trie_of(job: Job, itemsets: Baskets, ranks: Array) -> tuple[_Trie, Array]:
    """Built a level at a time. Also gives each itemset's node."""
    job.check_memory(24 * len(itemsets.items))
    paths = np.sort(itemsets.owners() << 32 | ranks[itemsets.items]) & _LOW
    nodes, lengths = np.zeros(itemsets.size, np.int64), np.diff(itemsets.starts)
    longer, levels, size = np.arange(itemsets.size), [np.array([-1])], 1
    while len(longer := longer[lengths[longer] >= len(levels)]):
        steps = nodes[longer] << 32 | paths[itemsets.starts[longer] + len(levels) - 1]
        level, places = np.unique(steps, return_inverse=True)
        nodes[longer], size = size + places, size + len(level)
        levels.append(level)
    steps = np.concatenate(levels)
    return _Trie(steps & _LOW, np.searchsorted(steps, np.arange(size + 1) << 32)), nodes


def _entries_of(baskets: Baskets, bounds: Array, ranks: Array, sizes: Array, amounts: Amounts) -> _Entries:
    """`sizes` has the number of entries of each rank. An item of rank -1 is left out."""
    total, cursors = sizes.sum(), np.cumsum(sizes) - sizes
    places = np.int32 if len(baskets.items) < 2**31 else np.int64  # Fresh memory costs more than the sorting does.
    own = Amounts(*(np.empty(total if len(array) else 0, array.dtype) for array in amounts))
    own_ranks, ends, leads = np.empty((3, total), places)
    entries = _Entries(
        own_ranks, ends, np.empty(len(sizes) + 1, np.int64), leads, own, np.empty(len(bounds) - 1, np.int64)
    )
    given = Amounts(*(np.require(array, requirements=["C", "W"]) for array in amounts))
    by_rank, spans = np.empty((total, 2), places), np.zeros((baskets.size + 1, 2), places)
    _sort_entries(baskets, ranks, given, cursors, by_rank, spans[1:], entries)
    entries.group_ends[:] = spans[bounds[1:], 1]
    return entries


@kernel
def count_entries(items: Array, sizes: Array) -> None:
    for item in items:
        sizes[item] += 1


@kernel
def _sort_entries(
    baskets: Baskets, ranks: Array, amounts: Amounts, cursors: Array, by_rank: Array, spans: Array, out: _Entries
) -> None:
    """Two counting sorts: by rank, and then by basket."""
    size = 0
    for basket in range(len(spans)):
        spans[basket, 0] = size
        for entry in range(baskets.starts[basket], baskets.starts[basket + 1]):
            rank = ranks[baskets.items[entry]]
            if rank >= 0:
                by_rank[cursors[rank], 0], by_rank[cursors[rank], 1] = basket, entry
                cursors[rank] += 1
                size += 1
        spans[basket, 1] = size
    start = leads = 0
    for rank in range(len(cursors)):
        out.starts[rank], previous = leads, -1
        for at in range(start, cursors[rank]):
            basket, entry = by_rank[at]
            place = out.leads[leads] = spans[basket, 0]
            spans[basket, 0] += 1
            out.ranks[place], out.ends[place] = rank, spans[basket, 1]
            if len(amounts.rows):
                out.amounts.rows[place], out.amounts.values[place] = amounts.rows[entry], amounts.values[entry]
            leads, previous = leads + (basket != previous), basket
        start = cursors[rank]
    out.starts[len(cursors)] = leads


@kernel
def _walk(
    trie: _Trie, entries: _Entries, start: int, stop: int, path: _Path, totals: _Totals, cancelled: Array
) -> None:
    levels = path.levels
    for top in range(start, stop):
        group = 0
        for lead in entries.leads[entries.starts[trie.ranks[top]] : entries.starts[trie.ranks[top] + 1]]:
            while lead >= entries.group_ends[group]:
                group += 1
            levels[0].node, levels[0].last, levels[0].at = top, top + 1, lead
            depth, summed, end = 0, 0, entries.ends[lead]
            while depth >= 0 and not cancelled[0]:
                level = levels[depth]
                if level.node == level.last or level.at == end:
                    depth -= 1
                elif trie.ranks[level.node] < entries.ranks[level.at]:
                    level.node = _gallop(trie.ranks, level.node, level.last, entries.ranks[level.at])
                elif entries.ranks[level.at] < trie.ranks[level.node]:
                    level.at = _gallop(entries.ranks, level.at, end, trie.ranks[level.node])
                else:
                    node, first, below = level.node, level.at, levels[depth + 1]
                    level.node, level.at = node + 1, _gallop(entries.ranks, first, end, trie.ranks[node] + 1)
                    below.node, below.last, below.at = trie.firsts[node], trie.firsts[node + 1], level.at
                    depth += 1
                    totals.counts[node, group] += 1
                    below.start, below.stop, summed = first, level.at, min(summed, depth - 1)
                    if len(entries.amounts.rows) and totals.is_wanted[node]:
                        while summed < depth:  # Most paths lead to no itemset, so their sums wait until one does.
                            summed += 1
                            _take_rows(entries.amounts, levels[summed].start, levels[summed].stop, path, summed)
                        add_cell(totals.sums[node], path.sums[depth])
                        totals.infinities[node] += below.infinities


@inline
def _take_rows(amounts: Amounts, start: int, stop: int, path: _Path, depth: int) -> None:
    """The level gets the rows of the one above, and these. A row below two of the categories counts once."""
    level: Any = path.levels[depth]
    level.rows, level.infinities = path.levels[depth - 1].rows, path.levels[depth - 1].infinities
    for at in range(CELL):
        path.sums[depth, at] = path.sums[depth - 1, at]
    for entry in range(start, stop):
        row, value = amounts.rows[entry], amounts.values[entry]
        if path.places[row] >= level.rows or path.rows[path.places[row]] != row:
            path.rows[level.rows], path.places[row] = row, level.rows
            level.rows += 1
            if np.isfinite(value):
                add_number(path.sums[depth], value)
            elif np.isinf(value):
                level.infinities += value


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
