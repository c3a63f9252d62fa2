"""Itemsets and rules straight from their definitions."""

import math
from collections import Counter
from fractions import Fraction
from itertools import combinations


def subsets(items, smallest=1):
    items = sorted(items)
    return [part for size in range(smallest, len(items) + 1) for part in combinations(items, size)]


def frequent(baskets, min_count):
    counts = Counter(itemset for basket in baskets for itemset in subsets(set(basket) - {None}))
    return {itemset: count for itemset, count in counts.items() if count >= min_count}


def itemsets(baskets, min_count, kind=""):
    """Rows of MINE ITEMSETS, in its order."""
    found = frequent(baskets, min_count)

    def subsumed(itemset):
        larger = [count for other, count in found.items() if set(itemset) < set(other)]
        return {"": False, "CLOSED": found[itemset] in larger, "MAXIMAL": bool(larger)}[kind]

    singles = frequent(baskets, 1)
    by_rank = sorted((itemset[0] for itemset in singles if len(itemset) == 1), key=lambda item: (-singles[item,], item))
    kept = [itemset for itemset in found if not subsumed(itemset)]
    kept.sort(key=lambda itemset: (-found[itemset], sum(2 ** by_rank.index(item) for item in itemset)))
    return [(list(itemset), found[itemset], found[itemset] / len(baskets)) for itemset in kept]


def fisher(both, left, right, total):
    tail = sum(math.comb(right, k) * math.comb(total - right, left - k) for k in range(both, min(left, right) + 1))
    return Fraction(tail, math.comb(total, left))


def rules(baskets, min_count, confidence=0.0, nonredundant=False, significance=None):
    """Rows of MINE RULES, in no order."""
    total = len(baskets)
    counts = frequent(baskets, min_count) | {(): total}
    splits = [(lhs, tuple(sorted(set(whole) - set(lhs)))) for whole in counts for lhs in subsets(whole)[:-1]]

    def strength(lhs, rhs):
        return Fraction(counts[tuple(sorted(lhs + rhs))], counts[lhs])

    rows = []
    for lhs, rhs in splits:
        both, left, right = counts[tuple(sorted(lhs + rhs))], counts[lhs], counts[rhs]
        if both / left < confidence:
            continue
        if nonredundant and any(strength(part, rhs) >= strength(lhs, rhs) for part in subsets(lhs, 0)[:-1]):
            continue
        if both < left:
            conviction = float((1 - Fraction(right, total)) / (1 - Fraction(both, left)))
        else:
            conviction = math.inf if right < total else None
        lift = float(Fraction(both, left) / Fraction(right, total))
        leverage = float(Fraction(both, total) - Fraction(left, total) * Fraction(right, total))
        row = (list(lhs), list(rhs), both, both / total, both / left, lift, leverage, conviction, left, right)
        if significance is None:
            rows.append(row)
        elif (p_value := fisher(both, left, right, total)) <= Fraction(significance) / len(splits):
            rows.append((*row, float(p_value)))
    return rows


def ratio(top, bottom):
    return None if top == bottom == 0 else math.copysign(math.inf, top) if bottom == 0 else float(top / bottom)


def holding(baskets, items):
    return [basket for basket in baskets if set(items) <= set(basket)]


def measures(baskets, lhs, rhs):
    """The columns that WITH MEASURES adds."""
    n, a, b, c = (Fraction(len(holding(baskets, items))) for items in ([], lhs, rhs, lhs + rhs))
    phi = ratio(c * n - a * b, math.sqrt(a * b * (n - a) * (n - b)))
    simpler = [holding(baskets, part) for part in subsets(lhs, 0)[:-1]]
    best = max(Fraction(len(holding(some, rhs)), len(some)) for some in simpler if some)
    return {
        "jaccard": ratio(c, a + b - c),
        "cosine": ratio(c, math.sqrt(a * b)),
        "kulczynski": float((c / a + c / b) / 2) if a and b else None,
        "imbalance": ratio(abs(a - b), a + b - c),
        "certainty": ratio(c / a - b / n, 1 - b / n) if a else None,
        "odds_ratio": ratio(c * (n - a - b + c), (a - c) * (b - c)),
        "relative_risk": ratio(c / a, (b - c) / (n - a)) if 0 < a < n else None,
        "phi": phi,
        "chi_squared": phi and float(n * phi**2),
        "zhang": ratio(c * n - a * b, max(c * (n - a), a * (b - c))),
        "p_value": float(fisher(*map(int, (c, a, b, n)))),
        "improvement": float(c / a - best) if a else None,
    }


def productive_p_value(baskets, lhs, rhs):
    strata = {item: holding(baskets, set(lhs) - {item}) for item in lhs}
    return max(
        fisher(*(len(holding(some, items)) for items in ([item, *rhs], [item], rhs, [])))
        for item, some in strata.items()
    )


def is_productive(baskets, lhs, rhs, alpha):
    items = len({item for basket in baskets for item in basket} - {None})
    limit = Fraction(alpha) / (2 ** len(lhs) * items * math.comb(items - 1, len(lhs)))
    return len(rhs) == 1 and productive_p_value(baskets, lhs, rhs) <= limit


def count_and_worth(baskets, itemset):
    """A basket is rows of (items, amount), and -1 is no item."""
    holders = [rows for rows in baskets if set(itemset) <= {item for own, _ in rows for item in own} - {-1}]
    return len(holders), sum(amount for rows in holders for own, amount in rows if set(own) & set(itemset))
