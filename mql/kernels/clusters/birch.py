"""BIRCH (Zhang, Ramakrishnan and Livny, 1996), with centred moments as in BETULA (Lang and Schubert, 2020)."""

import numpy as np

from mql.kernels.clusters.cf_nodes import (
    CENTRE,
    COUNT,
    LEAF,
    MOST_LEVELS,
    SCATTER,
    STATE,
    Tree,
    insert_all,
    least_merged_radii,
)
from mql.kernels.clusters.model import Summaries
from mql.kernels.job import Array, Job

BRANCHING = 12


class CfTree:
    """Summaries of all the points so far: at most `most`, each of radius at most `threshold`."""

    def __init__(self, job: Job, dimensions: int, threshold: float, most: int) -> None:
        self._job, self._dimensions, self._most = job, dimensions, most
        self.threshold = threshold
        self.rebuilds = 0
        self._tree = self._empty(nodes=16)

    def add(self, points: Array) -> None:
        self.add_summaries(Summaries(np.ones(len(points)), points, np.zeros(len(points))))

    def add_summaries(self, summaries: Summaries) -> None:
        entries = np.column_stack([summaries.counts, summaries.scatters, summaries.centres])
        while len(entries := self._insert(entries)):
            self._raise_threshold()

    def summaries(self) -> Summaries:
        entries = self._tree.entries[self._leaf_entries()]
        return Summaries(entries[:, COUNT].copy(), entries[:, CENTRE:].copy(), entries[:, SCATTER].copy())

    def _insert(self, entries: Array) -> Array:
        """Returns the entries from the first that would be one summary too many."""
        while True:
            tree, job = self._tree, self._job
            entries = entries[job.run("summarising", lambda: insert_all(tree, entries, job.cancelled)) :]  # noqa: B023
            if not len(entries) or tree.state["nodes"][0] + MOST_LEVELS <= len(tree.sizes):
                return entries
            self._tree = self._empty(2 * len(tree.sizes))
            for new, old in zip(self._tree[:5], tree[:5], strict=True):
                new[: len(old)] = old

    def _raise_threshold(self) -> None:
        """Choose a radius at which about a third of the summaries can join a neighbour, and build the tree anew."""
        tree, leaves = self._tree, self._leaf_entries()
        radii = np.full(len(leaves), tree.state["refused"][0] if len(leaves) == 1 else np.inf)
        self._job.run("summarising", lambda: least_merged_radii(tree, leaves, radii))
        radii = np.sort(np.append(radii[np.isfinite(radii)], tree.state["refused"]))
        self.threshold = max(1.05 * self.threshold, float(radii[(len(radii) - 1) // 3]) * (1 + 1e-9), 1e-150)
        self.rebuilds += 1
        self._tree = self._empty(len(tree.sizes))
        self._insert(tree.entries[leaves])

    def _leaf_entries(self) -> Array:
        tree = self._tree
        used = (np.arange(tree.slots) < tree.sizes[:, None]).ravel()
        return np.flatnonzero(used & (tree.children == LEAF))

    def _empty(self, nodes: int) -> Tree:
        nodes, slots = max(nodes, 2 * MOST_LEVELS), BRANCHING + 1
        self._job.check_memory(16 * nodes * slots * (self._dimensions + 3), "lower MAXCLUSTERS")
        state = np.array([(0, 1, 0, self._most, self.threshold, 0.0)], STATE)
        entries, children = np.empty((nodes * slots, CENTRE + self._dimensions)), np.full(nodes * slots, LEAF)
        return Tree(entries, children, np.zeros(nodes, np.int64), np.empty(MOST_LEVELS, np.int64), state, slots)
