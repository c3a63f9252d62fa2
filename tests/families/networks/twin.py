"""Networks by enumeration: of every structure, and of every joint value."""

import math
from collections import Counter
from functools import cache
from itertools import combinations, product


def family_score(rows, sizes, child, parents, score):
    cells = Counter((tuple(row[parent] for parent in parents), row[child]) for row in rows)
    conditions = Counter(tuple(row[parent] for parent in parents) for row in rows)
    q, r = math.prod(sizes[parent] for parent in parents), sizes[child]
    if score == "BIC":
        likelihood = sum(n * math.log(n / conditions[condition]) for (condition, _), n in cells.items())
        return likelihood - math.log(len(rows)) / 2 * q * (r - 1)
    return sum(math.lgamma(1 / q) - math.lgamma(1 / q + n) for n in conditions.values()) + sum(
        math.lgamma(1 / (q * r) + n) - math.lgamma(1 / (q * r)) for n in cells.values()
    )


def total_score(rows, sizes, structure, score):
    return sum(family_score(rows, sizes, child, parents, score) for child, parents in enumerate(structure))


def edges(structure):
    return {(parent, child) for child, parents in enumerate(structure) for parent in parents}


def is_acyclic(structure):
    placed = set()
    for _ in structure:
        placed |= {child for child, parents in enumerate(structure) if placed.issuperset(parents)}
    return len(placed) == len(structure)


@cache
def structures(size):
    def families(child):
        return [family for n in range(size) for family in combinations(sorted(set(range(size)) - {child}), n)]

    return list(filter(is_acyclic, product(*map(families, range(size)))))


def obeys(structure, knowledge):
    own = edges(structure)
    return (
        knowledge.required <= own
        and not knowledge.forbidden & own
        and max(map(len, structure)) <= knowledge.most_parents
    )


def best_score(rows, sizes, knowledge, score):
    scored = cache(lambda child, parents: family_score(rows, sizes, child, parents, score))
    allowed = (structure for structure in structures(len(sizes)) if obeys(structure, knowledge))
    return max(sum(scored(*family) for family in enumerate(structure)) for structure in allowed)


def equivalents(structure):
    """The structures with the same skeleton and colliders (Verma and Pearl)."""

    def pattern(one):
        skeleton = set(map(frozenset, edges(one)))
        pairs = ((pair, child) for child, parents in enumerate(one) for pair in combinations(parents, 2))
        return skeleton, {(pair, child) for pair, child in pairs if frozenset(pair) not in skeleton}

    own = sorted(edges(structure))
    turned = (
        [edge[::step] for edge, step in zip(own, steps, strict=True)] for steps in product((1, -1), repeat=len(own))
    )
    others = ([tuple(sorted(a for a, b in one if b == child)) for child in range(len(structure))] for one in turned)
    return [other for other in others if is_acyclic(other) and pattern(other) == pattern(structure)]


def joint(network, chosen):
    """The probability of each joint value, once the chosen variables are set."""
    return {
        values: math.prod(
            values[child] == chosen[child] if child in chosen else table[tuple(values[v] for v in (*parents, child))]
            for child, (parents, table) in enumerate(zip(*network, strict=True))
        )
        for values in product(*(range(table.shape[-1]) for table in network.tables))
    }


def distribution(network, target, given, chosen):
    weights = [0.0] * network.tables[target].shape[-1]
    for values, probability in joint(network, chosen).items():
        if all(values[variable] == value for variable, value in given.items()):
            weights[values[target]] += probability
    return [weight / sum(weights) for weight in weights] if any(weights) else None
