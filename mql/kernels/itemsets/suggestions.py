"""What rules suggest for a basket, and how often they find an item that is hidden from it (leave-one-out)."""

from typing import NamedTuple

import numpy as np

from mql.kernels.itemsets.matching import count_entries
from mql.kernels.itemsets.model import UNBOUNDED, Baskets
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.links import Links
from mql.kernels.sorting import shell_sort

_LOW = 2**32 - 1
# In the place of the one item that brings another into a basket.
_SEVERAL = -1


class RankedRules(NamedTuple):
    lhs: Baskets
    rhs: Baskets
    # They rise along the rules. Rules of one level tie, and a lower level is better.
    levels: Array


class _Rules(NamedTuple):
    lhs: Baskets
    rhs: Baskets
    levels: Array
    # Each rule is listed under the rarest item of its left side, and `checks` has the next rarest beside it.
    by_item: Links
    checks: Array


def _indexed(rules: RankedRules, counts: Array) -> _Rules:
    """`counts` has one for each item, and a last for the item -1."""
    lhs, rhs, levels = rules
    counts[-1] = -1  # So a rule with an unknown item is listed nowhere.
    rarest_first = lhs.items[np.lexsort((counts[lhs.items], lhs.owners()))]
    by_item = Links.of(rarest_first[lhs.starts[:-1]], np.arange(lhs.size), len(counts) - 1)
    checks = rarest_first[np.minimum(lhs.starts[:-1] + 1, lhs.starts[1:] - 1)][by_item.targets]
    return _Rules(lhs, rhs, levels.astype(np.int64), by_item, checks)


def suggest(job: Job, baskets: Baskets, ranked: RankedRules, item_count: int, top: int) -> Array:
    """Rows of (basket, item, rule): the `top` items that a basket lacks, with the first rule that leads it there.

    A basket's rows come by their rules' levels, and then by item.
    """
    counts = np.zeros(item_count + 1, np.int64)
    count_entries(baskets.items, counts)
    rules, kept = _indexed(ranked, counts), [0]

    def work(part: tuple[int, int]) -> Array:
        start, stop = part
        found, held, best = [np.empty((0, 3), np.int32)], np.full(item_count + 1, -1), np.full(item_count, UNBOUNDED)
        while start < stop and not job.cancelled[0]:
            out, keys = np.empty((item_count + (1 << 16), 3), np.int32), np.empty(item_count, np.int64)
            start, size = _suggest(baskets, start, stop, rules, top, held, best, keys, out, job.cancelled)
            found.append(out[:size].copy())
            kept.append(size)
            job.check_memory(64 * sum(kept), "add WITH TOP 10, predict for fewer baskets, or keep fewer rules")
        return np.concatenate(found)

    return np.concatenate(job.map("applying rules", work, job.ranges(baskets.size, 256, per_thread=8)))


@kernel
def _suggest(
    baskets: Baskets,
    start: int,
    stop: int,
    rules: _Rules,
    top: int,
    held: Array,
    best: Array,
    keys: Array,
    out: Array,
    cancelled: Array,
) -> tuple[int, int]:
    """Returns the basket at which `out` was full, and the rows written."""
    size, (lhs, rhs, levels, by_item, checks) = 0, rules
    for basket in range(start, stop):
        if size + len(best) > len(out) or cancelled[0]:
            return basket, size
        items, found = baskets.items[baskets.starts[basket] : baskets.starts[basket + 1]], 0
        for item in items:
            held[item] = basket
        for item in items:
            for at in range(by_item.starts[item], by_item.starts[item + 1] if item >= 0 else 0):
                if held[np.uint32(checks[np.uint64(at)])] != basket:
                    continue
                rule, matches = by_item.targets[at], True
                for needed in lhs.items[lhs.starts[rule] : lhs.starts[rule + 1]]:
                    matches &= held[needed] == basket
                for offered in rhs.items[rhs.starts[rule] : rhs.starts[rule + 1] if matches else 0]:
                    if held[offered] != basket:
                        if best[offered] == UNBOUNDED:
                            keys[found] = offered
                            found += 1
                        best[offered] = min(best[offered], rule)
        for at in range(found):
            keys[at] |= levels[best[keys[at]]] << 32
        shell_sort(keys[:found])
        for key in keys[: min(found, top)]:
            out[size, 0], out[size, 1], out[size, 2] = basket, key & _LOW, best[key & _LOW]
            size += 1
        for key in keys[:found]:
            best[key & _LOW] = UNBOUNDED
    return stop, size


class Shop(NamedTuple):
    """What trials need to know of the baskets' items."""

    # From each item to the rules' codes for itself and its categories; and its own code there, or -1.
    brings: Links
    codes: Array
    # The items of each partition, commonest first.
    best_sellers: Links


class _Basket(NamedTuple):
    """By the rules' codes."""

    # The last basket that held the item, and the item of that basket which brought it.
    held: Array
    bringers: Array
    # The first rule that suggests the item; and for each place on its left, the first that can do without that.
    best: Array
    fallbacks: Array
    # Lists: of the items held, of the rules that match, and of what they suggest.
    items: Array
    matches: Array
    offers: Array


def hide_each_item(
    job: Job, baskets: Baskets, partitions: Array, shop: Shop, ranked: RankedRules, item_count: int, top: int
) -> Array:
    """For each partition: the trials, the rules' hits, the best-sellers' hits, and the trials with any suggestion."""
    counts = np.zeros(len(shop.codes) + 1, np.int64)
    count_entries(baskets.items, counts)
    codes, origins = shop.brings.follow(np.arange(len(shop.codes)))
    rules = _indexed(ranked, np.bincount(codes, counts[origins], item_count + 1).astype(np.int64))
    longest = np.diff(ranked.lhs.starts).max(initial=1)

    def work(part: tuple[int, int]) -> Array:
        totals = np.zeros((len(shop.best_sellers.starts) - 1, 4), np.int64)
        held, bringers, items, offers = np.full((4, item_count), -1)
        best, fallbacks = np.full(item_count, UNBOUNDED), np.empty((item_count, longest), np.int64)
        own = _Basket(held, bringers, best, fallbacks, items, np.empty(ranked.lhs.size + 1, np.int64), offers)
        marks = np.full((3, len(shop.codes)), -1)
        _hide_each_item(baskets, *part, partitions, shop, rules, top, own, marks, totals, job.cancelled)
        return totals

    return np.asarray(sum(job.map("hiding items", work, job.ranges(baskets.size, 256, per_thread=2))))


@kernel
def _hide_each_item(
    baskets: Baskets,
    start: int,
    stop: int,
    partitions: Array,
    shop: Shop,
    rules: _Rules,
    top: int,
    own: _Basket,
    marks: Array,
    totals: Array,
    cancelled: Array,
) -> None:
    seen, ranks, by_rank, sellers, brings = marks[0], marks[1], marks[2], shop.best_sellers, shop.brings
    for basket in range(start, stop):
        if cancelled[0]:
            return
        partition, size, held = partitions[basket], 0, 0
        commonest = sellers.targets[sellers.starts[partition] : sellers.starts[partition + 1]]
        if basket == start or partition != partitions[basket - 1]:
            for rank in range(len(commonest)):
                ranks[commonest[rank]] = rank
        for item in baskets.items[baskets.starts[basket] : baskets.starts[basket + 1]]:
            if item < 0 or seen[item] == basket:
                continue
            seen[item], by_rank[size] = basket, ranks[item]
            size += 1
            for code in brings.targets[brings.starts[item] : brings.starts[item + 1]]:
                if own.held[code] == basket:
                    own.bringers[code] = _SEVERAL
                else:
                    own.held[code], own.bringers[code], own.items[held] = basket, item, code
                    held += 1
        if size < 2:
            continue
        lacking = _match(rules, own, basket, held)
        shell_sort(by_rank[:size])
        for at in range(size):
            is_hit, is_covered = _trial(rules, own, shop, commonest[by_rank[at]], lacking, top)
            totals[partition, 0] += 1
            totals[partition, 1] += is_hit
            totals[partition, 2] += by_rank[at] - at < top  # The rest holds `at` of the commoner items.
            totals[partition, 3] += is_covered
        for at in range(held):
            own.best[own.items[at]] = UNBOUNDED
        for at in range(lacking):
            own.best[own.offers[at] & _LOW] = UNBOUNDED


@helper
def _match(rules: _Rules, own: _Basket, basket: int, size: int) -> int:
    """Match the whole basket once, for all its trials. Sorts the keys of the items that it lacks, and counts those.

    An item that the basket holds can be suggested only while its bringer is hidden, by a rule that does not need that.
    """
    (lhs, rhs, levels, by_item, checks), (held, bringers, best, fallbacks, items, matches, offers) = rules, own
    matched = lacking = 0
    for item in items[:size]:
        for at in range(by_item.starts[item], by_item.starts[item + 1]):
            if held[np.uint32(checks[np.uint64(at)])] != basket:
                continue
            rule, is_match = by_item.targets[at], True
            for needed in lhs.items[lhs.starts[rule] : lhs.starts[rule + 1]]:
                is_match &= held[needed] == basket
            matches[matched] = rule
            matched += is_match
    for rule in matches[:matched]:
        for offered in rhs.items[rhs.starts[rule] : rhs.starts[rule + 1]]:
            if held[offered] == basket:
                if bringers[offered] == _SEVERAL or _place(lhs, rule, bringers, bringers[offered]) >= 0:
                    continue
            elif best[offered] == UNBOUNDED:
                offers[lacking] = offered
                lacking += 1
                for at in range(fallbacks.shape[1]):
                    fallbacks[offered, at] = UNBOUNDED
            best[offered] = min(best[offered], rule)
    for rule in matches[:matched]:
        for offered in rhs.items[rhs.starts[rule] : rhs.starts[rule + 1]]:
            if held[offered] != basket:
                first = lhs.starts[best[offered]]
                for at in range(lhs.starts[best[offered] + 1] - first):
                    if (
                        rule < fallbacks[offered, at]
                        and _place(lhs, rule, bringers, bringers[lhs.items[first + at]]) < 0
                    ):
                        fallbacks[offered, at] = rule
    for at in range(lacking):
        offers[at] |= levels[best[offers[at]]] << 32
    shell_sort(offers[:lacking])
    return lacking


@helper
def _trial(rules: _Rules, own: _Basket, shop: Shop, hidden: int, lacking: int, top: int) -> tuple[bool, bool]:
    """Whether the hidden item is among the `top` suggested for the rest, and whether anything is."""
    levels, code, wanted, ahead, is_covered = rules.levels, shop.codes[hidden], -1, 0, False
    if code >= 0 and own.best[code] != UNBOUNDED:
        wanted = levels[own.best[code]] << 32 | code
    for brought in shop.brings.targets[shop.brings.starts[hidden] : shop.brings.starts[hidden + 1]]:
        if own.best[brought] != UNBOUNDED:
            ahead, is_covered = ahead + (levels[own.best[brought]] << 32 | brought < wanted), True
    for key in own.offers[:lacking]:
        if is_covered and (key > wanted or ahead >= top):  # Hiding an item never makes a suggestion better.
            break
        rule = own.best[key & _LOW]
        place = _place(rules.lhs, rule, own.bringers, hidden)
        if place >= 0:
            rule = own.fallbacks[key & _LOW, place]
        if rule != UNBOUNDED:
            ahead, is_covered = ahead + (levels[rule] << 32 | key & _LOW < wanted), True
    return wanted >= 0 and ahead < top, is_covered


@inline
def _place(lhs: Baskets, rule: int, bringers: Array, item: int) -> int:
    """The first place on the rule's left that only this item of the basket fills, or -1."""
    for at in range(lhs.starts[rule], lhs.starts[rule + 1]):
        if bringers[lhs.items[at]] == item:
            return int(at - lhs.starts[rule])
    return -1
