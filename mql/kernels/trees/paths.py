"""The conditions on the way to each node of a forest that has just been learnt.

A node's *term* is all that its path says of the attribute on which its parent splits.
"""

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array
from mql.kernels.trees.model import DecisionTree

TERM = np.dtype(
    [
        ("attribute", np.int32),
        # The nearest node above with a term on the same attribute, or -1.
        ("earlier", np.int32),
        # How many attributes the path has tested.
        ("mentioned", np.int32),
        # For a number: the splits whose thresholds bound it, or -1.
        ("low", np.int32),
        ("high", np.int32),
        # For a category: how many are let through.
        ("members", np.int32),
        ("with_missing", np.bool_),
    ],
    align=True,
)


@kernel
def find_terms(nodes: Array, parents: Array, categories: Array, terms: Array) -> None:
    """`categories` is how many each split's attribute has. `terms` comes zeroed, and a root's stays so."""
    for at in range(len(nodes)):
        node, earlier = nodes[at], at
        if not node.left:
            continue
        while parents[earlier] >= 0 and terms[earlier].attribute != node.attribute:
            earlier = parents[earlier]
        earlier = earlier if parents[earlier] >= 0 else -1
        low, high, members, with_missing = -1, -1, categories[at], True
        if earlier >= 0:
            above = terms[earlier]
            low, high, members, with_missing = above.low, above.high, above.members, above.with_missing
        left, right = terms[node.left], terms[node.left + 1]
        left.attribute = right.attribute = node.attribute
        left.earlier = right.earlier = earlier
        left.mentioned = right.mentioned = terms[at].mentioned + (earlier < 0)
        left.low, left.high = low, at if node.threshold < (nodes[high].threshold if high >= 0 else np.inf) else high
        right.low, right.high = at if low < 0 or node.threshold > nodes[low].threshold else low, high
        # A split lists only categories that have reached it.
        left.members, right.members = node.last - node.first, members - (node.last - node.first)
        left.with_missing = with_missing and node.missing_left
        right.with_missing = with_missing and not node.missing_left


@kernel
def list_categories(
    tree: DecisionTree,
    parents: Array,
    terms: Array,
    wanted: Array,
    categories: Array,
    is_negated: Array,
    marks: Array,
    codes: Array,
) -> None:
    """End to end, the categories that each wanted node's term lets through, or if it is negated the others."""
    count = 0
    for place in range(len(wanted)):
        # The last turn to the left lists them, and each later turn to the right takes some away.
        top, own = wanted[place], marks[: categories[place]]
        while top >= 0 and tree.nodes[parents[top]].left != top:
            top = terms[top].earlier
        for code in range(len(own)):
            own[code] = top < 0
        if top >= 0:
            for code in tree.listed[tree.nodes[parents[top]].first : tree.nodes[parents[top]].last]:
                own[code] = True
        at = wanted[place]
        while at != top:
            for code in tree.listed[tree.nodes[parents[at]].first : tree.nodes[parents[at]].last]:
                own[code] = False
            at = terms[at].earlier
        for code in range(len(own)):
            if own[code] != is_negated[place]:
                codes[count] = code
                count += 1


@kernel
def list_terms(parents: Array, terms: Array, leaves: Array, ends: Array, latest: Array, found: Array) -> None:
    """For each leaf, up to its end in `found`: the last term on each attribute, in the order of their first mention.

    `latest` has a zero for each attribute.
    """
    for place in range(len(leaves)):
        at, end = leaves[place], ends[place]
        while parents[at] >= 0:
            attribute = terms[at].attribute
            latest[attribute] = latest[attribute] or at
            if terms[at].earlier < 0:
                end -= 1
                found[end], latest[attribute] = latest[attribute], 0
            at = parents[at]
