"""The vote of the k nearest neighbours, in which points that tie with the k-th share the remaining places.

Narrow points are searched in a k-d tree (Bentley, 1975). Points that are wide only for a few attributes of many
categories have a further tree for each of those. For other wide ones, a product of matrices estimates all the
distances, and only the points that may be near are measured. Where there are only a few points, all are measured.
All ways keep every point within the tolerance of the k-th distance, so they cannot disagree.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array
from mql.kernels.nearest import replace_greatest, squared_lengths
from mql.kernels.sorting import shell_sort

_CELLS_AT_ONCE, _FEWEST_AT_ONCE = 1 << 22, 16
# In a tree, categories lie so far apart that it splits by them first, unless a vector's numbers are as large.
_CATEGORY_STEP = 1e9


class QueryPoints(NamedTuple):
    # [point, input]
    numbers: Array
    # [attribute, point]: a category's code, or -1. The distance is that of one input of 1 or 0 for each category.
    codes: Array


class Voters(NamedTuple):
    """Rows that agree in their point, and in their class if they have one, vote as one."""

    numbers: Array
    weights: Array
    classes: Array
    # What the rows add to their class's vote together: their number, or for a regression the sum of their values.
    totals: Array
    # For each class, its place in the order that settles a vote when distances cannot.
    ranks: Array
    k: int
    # Distances tie if they differ by at most this share, plus the query's own slack.
    tolerance: float

    def take(self, order: Array) -> "Voters":
        each = self.numbers[order], self.weights[order], self.classes[order], self.totals[order]
        return Voters(*each, self.ranks, self.k, self.tolerance)


class VoterSets(NamedTuple):
    """The voters of several models, end to end. Those of model s are from `bounds[s]` up to `bounds[s + 1]`."""

    numbers: Array
    # [voter, attribute], as in `QueryPoints`.
    codes: Array
    weights: Array
    classes: Array
    totals: Array
    bounds: Array
    # What `Voters` has once, for each model.
    ranks: Array
    ks: Array
    tolerances: Array

    def of_model(self, at: int) -> Voters:
        own = slice(*self.bounds[at : at + 2])
        each = self.numbers[own], self.weights[own], self.classes[own], self.totals[own]
        return Voters(*each, self.ranks[at], int(self.ks[at]), float(self.tolerances[at]))


class KdTree(NamedTuple):
    """Node n has the children 2n + 1 and 2n + 2, and its box holds the voters from `starts[n]` up to `ends[n]`."""

    starts: Array
    ends: Array
    lows: Array
    highs: Array


class Votes(NamedTuple):
    # [query, class]. A regression has one class, whose share is the mean.
    shares: Array
    winners: Array

    @staticmethod
    def empty(size: int, voters: Voters) -> "Votes":
        return Votes(np.zeros((size, len(voters.ranks))), np.zeros(size, np.int64))


class VoteWork(NamedTuple):
    # The voters that were near enough when they were met, and their distances.
    found: Array
    distances: Array
    # A max-heap of the k least distances so far.
    heap: Array
    # For each class: the vote of the tied rows, and by how much the others are nearer than they.
    tied: Array
    leads: Array

    @staticmethod
    def of(voters: Voters) -> "VoteWork":
        size, classes = len(voters.weights), len(voters.ranks)
        return VoteWork(
            np.empty(size, np.int64), np.empty(size), np.empty(voters.k), np.empty(classes), np.empty(classes)
        )


def vote_by_tree(voters: Voters, tree: KdTree, queries: Array, slacks: Array) -> Votes:
    votes, depth = Votes.empty(len(queries), voters), len(tree.starts).bit_length() + 1
    _search_tree(voters, tree, queries, slacks, VoteWork.of(voters), np.empty(depth, np.int64), np.empty(depth), votes)
    return votes


def vote_in_small_sets(sets: VoterSets, queries: QueryPoints, bounds: Array, slacks: Array) -> Votes:
    """The queries between two bounds are measured against all the voters of their model."""
    size, classes = int(np.diff(sets.bounds).max()), sets.ranks.shape[1]
    votes = Votes(np.zeros((len(slacks), classes)), np.zeros(len(slacks), np.int64))
    work = VoteWork(np.empty(size, np.int64), np.empty(size), np.empty(sets.ks.max()), *np.empty((2, classes)))
    _search_sets(sets, queries.numbers, np.ascontiguousarray(queries.codes.T), bounds, slacks, work, votes)
    return votes


def class_ranks(points: Array, groups: Array, models: int, class_count: int) -> Array:
    """[model, class], from the rows' points as rising numbers, and their model * class_count + class.

    The commoner class comes first, and then that whose rows sort first. Only classes of equal rows go by name.
    """
    bounds = np.append(0, np.bincount(groups, minlength=models * class_count).cumsum())
    ranks = np.zeros((models, class_count), np.int64)
    _rank(points[groups.astype(np.min_scalar_type(len(bounds))).argsort(kind="stable")], bounds, ranks)
    return ranks


class CategoryTrees:
    """For points that would be narrow but for some *keys*: attributes of many categories.

    Each key has a tree, in which only the query's own category is searched, and that of missing values. The last tree
    finds the voters that differ in every key, which are seldom near enough to count.
    """

    def __init__(
        self, voters: Voters, codes: Array, others: Sequence[int], build: Callable[[Array], tuple[Array, KdTree]]
    ) -> None:
        """The keys come first among the `codes`. `others` are the other attributes' numbers of categories."""
        self._voters, self._others, self._codes = voters, others, np.ascontiguousarray(codes.T)
        points, built = self._points(voters.numbers, codes), []
        for key in [*codes[: len(codes) - len(others)], 0]:
            points[:, -1] = key * _CATEGORY_STEP
            built.append(build(points))
        orders, trees = zip(*built, strict=True)
        # The trees have one shape, since they hold as many points.
        self._orders, self._trees = np.array(orders), KdTree(*map(np.array, zip(*trees, strict=True)))

    def vote(self, queries: QueryPoints, slacks: Array) -> Votes:
        voters, depth = self._voters, self._trees.starts.shape[1].bit_length() + 1
        votes, stack = Votes.empty(len(slacks), voters), (np.empty(depth, np.int64), np.empty(depth))
        asked = queries.numbers, np.ascontiguousarray(queries.codes.T), self._points(*queries), slacks
        _search_keys(voters, self._codes, self._trees, self._orders, *asked, VoteWork.of(voters), *stack, votes)
        return votes

    def _points(self, numbers: Array, codes: Array) -> Array:
        """As the trees see them: the numbers, an input for each category but the keys', and a place for one key."""
        pairs = zip(codes[len(codes) - len(self._others) :], self._others, strict=True)
        one_hot = [own[:, None] == np.arange(count) for own, count in pairs]
        return np.ascontiguousarray(np.hstack([numbers, *one_hot, np.zeros((len(numbers), 1))]))


class Scan:
    """For points too wide for a tree. Single precision is enough to tell which may be near."""

    def __init__(self, voters: Voters, codes: Array) -> None:
        self._voters, self._codes, self._numbers = voters, codes, voters.numbers.astype(np.float32)
        self._known = (codes >= 0).sum(axis=0, dtype=np.int32)
        self._lengths, _ = squared_lengths(voters.numbers)

    def vote(self, queries: QueryPoints, slacks: Array) -> Votes:
        voters, size = self._voters, len(self._lengths)
        votes, work = Votes.empty(len(slacks), voters), VoteWork.of(voters)
        lengths, _ = squared_lengths(queries.numbers)
        step, apart = max(_CELLS_AT_ONCE // size, _FEWEST_AT_ONCE), np.empty(size, np.int32)
        for start in range(0, len(slacks), step):
            own = slice(start, start + step)
            products = queries.numbers[own].astype(np.float32) @ self._numbers.T
            estimates = _Estimates(products, lengths[own], self._lengths, self._codes, self._known, apart)
            some = QueryPoints(queries.numbers[own], queries.codes[:, own].copy())
            _search_all(voters, estimates, some, slacks[own], work, Votes(votes.shares[own], votes.winners[own]))
        return votes


class _Estimates(NamedTuple):
    # [query, voter]
    products: Array
    query_lengths: Array
    lengths: Array
    codes: Array
    # For each voter: how many categories it has, and a buffer for its squared distance in them from one query.
    known: Array
    apart: Array


@kernel
def _rank(points: Array, bounds: Array, ranks: Array) -> None:
    for model in range(len(ranks)):
        own = bounds[model * ranks.shape[1] :]
        for later in range(ranks.shape[1]):
            for earlier in range(later):
                size, at = own[later + 1] - own[later], 0
                lead = size - (own[earlier + 1] - own[earlier])
                while not lead and at < size:
                    lead, at = points[own[earlier] + at] - points[own[later] + at], at + 1
                ranks[model, earlier if lead > 0 else later] += 1


@kernel
def _search_sets(
    sets: VoterSets, numbers: Array, codes: Array, bounds: Array, slacks: Array, buffers: VoteWork, votes: Votes
) -> None:
    for model in range(len(bounds) - 1):
        k, tolerance = sets.ks[model], sets.tolerances[model]
        voters = Voters(sets.numbers, sets.weights, sets.classes, sets.totals, sets.ranks[model], k, tolerance)
        work = VoteWork(buffers.found, buffers.distances, buffers.heap[:k], buffers.tied, buffers.leads)
        for query in range(bounds[model], bounds[model + 1]):
            size, bound = 0, math.inf
            clear(work.heap, math.inf)
            for voter in range(sets.bounds[model], sets.bounds[model + 1]):
                square = square_between(numbers[query], sets.numbers[voter]) + _apart(codes[query], sets.codes[voter])
                if square <= bound:
                    bound, size = keep_voter(voters, voter, square, slacks[query], work, size), size + 1
            votes.winners[query] = count_votes(voters, slacks[query], work, size, votes.shares[query])


@kernel
def _search_tree(
    voters: Voters, tree: KdTree, queries: Array, slacks: Array, work: VoteWork, nodes: Array, gaps: Array, votes: Votes
) -> None:
    for query in range(len(queries)):
        point, size, bound, depth = queries[query], 0, math.inf, 0
        nodes[0], gaps[0] = 0, 0.0
        clear(work.heap, math.inf)
        while depth >= 0:
            node, gap = nodes[depth], gaps[depth]
            depth -= 1
            if gap > bound:
                continue
            if 2 * node + 1 >= len(tree.starts):
                for voter in range(tree.starts[node], tree.ends[node]):
                    square = square_between(point, voters.numbers[voter])
                    if square <= bound:
                        bound, size = keep_voter(voters, voter, square, slacks[query], work, size), size + 1
                continue
            depth = _push_children(point, tree, node, nodes, gaps, depth)
        votes.winners[query] = count_votes(voters, slacks[query], work, size, votes.shares[query])


@kernel
def _search_keys(
    voters: Voters,
    codes: Array,
    trees: KdTree,
    orders: Array,
    numbers: Array,
    query_codes: Array,
    points: Array,
    slacks: Array,
    work: VoteWork,
    nodes: Array,
    gaps: Array,
    votes: Votes,
) -> None:
    keys = len(orders) - 1
    for query in range(len(points)):
        point, own, size, bound, passed = points[query], query_codes[query], 0, math.inf, 0
        clear(work.heap, math.inf)
        # Two searches for each key, of the query's category and of the missing one; and then one for the rest.
        for search in range(2 * keys + 1):
            key, is_for_missing = search // 2, search % 2
            code = 0 if key == keys else -1 if is_for_missing else own[key]
            # What the keys add at least, for a voter that no earlier search has met.
            floor, depth = passed + is_for_missing, 0
            if is_for_missing:
                passed += 1 + (own[key] >= 0)
                if own[key] < 0:
                    continue
            tree = KdTree(trees.starts[key], trees.ends[key], trees.lows[key], trees.highs[key])
            point[-1] = code * _CATEGORY_STEP
            nodes[0], gaps[0] = 0, _to_box(point, tree, depth)
            while depth >= 0:
                node, gap = nodes[depth], gaps[depth]
                depth -= 1
                if gap + floor > bound or not tree.lows[node, -1] <= point[-1] <= tree.highs[node, -1]:
                    continue
                if 2 * node + 1 < len(tree.starts):
                    depth = _push_children(point, tree, node, nodes, gaps, depth)
                    continue
                for voter in orders[key][tree.starts[node] : tree.ends[node]]:
                    is_new = key == keys or codes[voter, key] == code
                    for earlier in range(key):
                        is_new &= codes[voter, earlier] >= 0 and codes[voter, earlier] != own[earlier]
                    if is_new:
                        square = square_between(numbers[query], voters.numbers[voter]) + _apart(own, codes[voter])
                        if square <= bound:
                            bound, size = keep_voter(voters, voter, square, slacks[query], work, size), size + 1

        # Sums of doubles depend on their order, so the voters that still count are put in that of a scan.
        kept, farthest = 0, math.sqrt(bound)
        for at in range(size):
            work.found[kept] = work.found[at]
            kept += work.distances[at] <= farthest
        shell_sort(work.found[:kept])
        for at in range(kept):
            voter = work.found[at]
            work.distances[at] = math.sqrt(
                square_between(numbers[query], voters.numbers[voter]) + _apart(own, codes[voter])
            )
        votes.winners[query] = count_votes(voters, slacks[query], work, kept, votes.shares[query])


@inline
def _apart(codes: Array, others: Array) -> int:
    """The squared distance in the categories."""
    total = 0
    for at in range(len(codes)):
        total += (codes[at] != others[at]) * (int(codes[at] >= 0) + int(others[at] >= 0))
    return total


@inline
def _push_children(point: Array, tree: KdTree, node: int, nodes: Array, gaps: Array, depth: int) -> int:
    """The nearer goes on top of the stack, whose new depth is returned."""
    near, far = 2 * node + 1, 2 * node + 2
    to_near, to_far = _to_box(point, tree, near), _to_box(point, tree, far)
    if to_far < to_near:
        near, far, to_near, to_far = far, near, to_far, to_near
    nodes[depth + 1], gaps[depth + 1], nodes[depth + 2], gaps[depth + 2] = far, to_far, near, to_near
    return depth + 2


@kernel
def _search_all(
    voters: Voters, estimates: _Estimates, queries: QueryPoints, slacks: Array, work: VoteWork, votes: Votes
) -> None:
    apart, lengths = estimates.apart, estimates.lengths
    for query in range(len(slacks)):
        for voter in range(len(apart)):
            apart[voter] = estimates.known[voter]
        for attribute in range(len(queries.codes)):
            code, codes = queries.codes[attribute, query], estimates.codes[attribute]
            if code >= 0:
                for voter in range(len(apart)):
                    apart[voter] += 1 - 2 * (codes[voter] == code)
        products, length, size, bound = estimates.products[query], estimates.query_lengths[query], 0, math.inf
        clear(work.heap, math.inf)
        for voter in range(len(apart)):
            if lengths[voter] + length - 2 * products[voter] + apart[voter] > bound:
                continue
            square = square_between(queries.numbers[query], voters.numbers[voter]) + apart[voter]
            if square <= bound:
                bound, size = keep_voter(voters, voter, square, slacks[query], work, size), size + 1
        votes.winners[query] = count_votes(voters, slacks[query], work, size, votes.shares[query])


@inline
def square_between(one: Array, other: Array) -> float:
    total = 0.0
    for at in range(len(one)):
        total += (one[at] - other[at]) ** 2
    return total


@inline
def _to_box(point: Array, tree: KdTree, node: int) -> float:
    total = 0.0
    for at in range(len(point)):
        total += max(tree.lows[node, at] - point[at], point[at] - tree.highs[node, at], 0.0) ** 2
    return total


@helper
def clear(array: Array, value: float) -> None:
    for at in range(len(array)):
        array[at] = value


@inline
def keep_voter(voters: Voters, voter: int, square: float, slack: float, work: VoteWork, size: int) -> float:
    """Gives the squared distance beyond which no voter can count any more."""
    heap, distance = work.heap, math.sqrt(square)
    work.found[size], work.distances[size] = voter, distance
    for _ in range(voters.weights[voter]):
        if distance >= heap[0]:
            break
        replace_greatest(heap, distance)
    return (heap[0] * (1 + 2 * voters.tolerance) + slack) ** 2


@helper
def count_votes(voters: Voters, slack: float, work: VoteWork, size: int, shares: Array) -> int:
    """Gives the winner. Of classes with equal votes, that is the one whose voters are nearer, or else ranks first."""
    last, places, tied_rows = work.heap[0], voters.k, 0
    reach = last * voters.tolerance + slack
    clear(work.tied, 0.0)
    clear(work.leads, 0.0)
    for at in range(size):
        voter, lead = work.found[at], last - work.distances[at]
        label, weight = voters.classes[voter], voters.weights[voter]
        if lead > reach:
            shares[label] += voters.totals[voter]
            work.leads[label] += weight * lead
            places -= weight
        elif lead >= -reach:
            work.tied[label] += voters.totals[voter]
            tied_rows += weight

    # Votes are counted in whole numbers until the last division, so that equal ones stay equal.
    parts, best = 1 if tied_rows == places else tied_rows, 0
    for label in range(len(shares)):
        shares[label] = (shares[label] * parts + work.tied[label] * (places * parts // tied_rows)) / (voters.k * parts)
        if (shares[label], work.leads[label]) > (shares[best], work.leads[best]):
            best = label
    winner = best
    for label in range(len(shares)):
        is_level = shares[label] == shares[best] and work.leads[label] >= work.leads[best] - voters.k * reach
        if is_level and voters.ranks[label] < voters.ranks[winner]:
            winner = label
    return winner
