"""One tree from coded rows: its crown by passes over them, and its subtrees where their rows are collected."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy, to_numpy
from mql.execution.dataset import Dataset, Merge, by_place
from mql.families.trees.branches import Branch, Recipe, check_size, size_of
from mql.kernels.job import Array, Job
from mql.kernels.trees.crown import Bud, Crown, grow_crown, passes
from mql.kernels.trees.model import Batch, Bins, Tree
from mql.kernels.trees.placed import BATCH_ROWS, STAGE, Placed, Rows, by_key
from mql.kernels.trees.scatter import Box, Scatter
from mql.mining.supervised.folds import FOLD

Summary = TypeVar("Summary")

# A coded row is held as it was read, in a batch and among its node's rows, and some more are held out beside it.
GROWTH = 4
LEVELS_BETWEEN_PLACES = 10
_PLACE = "place"


def as_table(codes: Array, targets: Array, values: Array) -> pa.Table:
    columns = [*codes, targets, *values]
    return pa.table({f"c{at}": from_numpy(column) for at, column in enumerate(columns)})


def row_bytes(bins: Bins, numbers: int) -> int:
    return len(bins.is_category) * np.dtype(bins.code_type).itemsize + 8 * numbers + 10


class Coded(NamedTuple):
    """Reads the tables that `as_table` makes, to which folds may have been added."""

    bins: Bins
    numbers: int
    held_fold: int | None = None

    def placed(self, job: Job, table: pa.Table) -> Placed:
        count = len(self.bins.is_category)

        def batch_from(start: int) -> Batch:
            rows = table.slice(start, BATCH_ROWS)
            columns = [to_numpy(column) for column in rows.columns[: count + 1 + self.numbers]]
            held = np.zeros(len(rows), bool) if self.held_fold is None else to_numpy(rows[FOLD]) == self.held_fold
            values = np.array(columns[count + 1 :]).reshape(self.numbers, len(rows))
            return Batch(np.array(columns[:count]), columns[count].copy(), values, held)

        places = to_numpy(table[_PLACE]) if _PLACE in table.column_names else None
        return Placed(job, self.bins, job.map(STAGE, batch_from, range(0, max(len(table), 1), BATCH_ROWS)), places)


class _Sharded:
    def __init__(self, shards: Dataset, coded: Coded) -> None:
        self.shards, self.coded = shards, coded
        self._given, self._passes = shards, 0

    def fold(self, work: Callable[[Placed], Summary], merge: Merge[Summary]) -> Summary:
        coded = self.coded
        return self.shards.fold(STAGE, lambda site, table: work(coded.placed(site.job, table)), merge)

    def reach(self, tree: Tree) -> None:
        """Now and then the rows are kept with their nodes, so that they need not always start from the root."""
        coded, self._passes = self.coded, self._passes + 1

        def keep(site: Workspace, table: pa.Table) -> tuple[pa.Table, int]:
            places = from_numpy(coded.placed(site.job, table).places(tree))
            rest = table.drop_columns(_PLACE) if _PLACE in table.column_names else table
            return rest.combine_chunks().append_column(_PLACE, places), 0

        if self._passes % LEVELS_BETWEEN_PLACES == 0:
            remake = self.shards.kept if self.shards is self._given else self.shards.replaced
            self.shards = remake(STAGE, keep, max)[0]

    def release(self) -> None:
        if self.shards is not self._given:
            self.shards.release()


def rows_of(job: Job, stored: pa.Table | Dataset, coded: Coded) -> Placed | _Sharded:
    return _Sharded(stored, coded) if isinstance(stored, Dataset) else coded.placed(job, stored)


def grow(job: Job, stored: pa.Table | Dataset, coded: Coded, recipe: Recipe) -> Branch:
    rows = rows_of(job, stored, coded)
    root = {0: Bud.of_root(rows)}
    if isinstance(rows, Placed):
        return _in_memory(rows, recipe, Tree.blank(), root)[0]
    capacity = int(rows.shards.capacity / GROWTH / row_bytes(coded.bins, coded.numbers))
    # A node may take twice a shard's room, as pooled rows may. Noise sheds few rows a level, so that saves many passes.
    crown = grow_crown(job, rows, recipe.bins, recipe.rules, Tree.blank(), root, max(2 * capacity, recipe.small))
    branch = _upward(rows, recipe, crown, _regrouped(rows, recipe, crown, capacity) if crown.small else {})[0]
    rows.release()
    return branch


def _in_memory(rows: Placed, recipe: Recipe, tree: Tree, roots: Mapping[int, Bud]) -> dict[int, Branch]:
    """The branches of some of the tree's leaves."""
    job, sizes = rows.job, []
    crown = grow_crown(job, rows, recipe.bins, recipe.rules, tree, roots, recipe.small)

    def finish(node: int, batch: Batch) -> Branch:
        branch = recipe.subtree(job, batch, crown.small[node].depth)
        sizes.append(size_of(branch))
        check_size(sum(sizes), recipe.memory_limit)
        return branch

    branches: dict[int, Branch] = {}
    for nodes in passes(job, list(crown.small), np.array([bud.size for bud in crown.small.values()]) * rows.row_bytes):
        branches |= zip(nodes.tolist(), rows.collected(crown.tree, nodes, finish), strict=True)
    return _upward(rows, recipe, crown, branches)


def _regrouped(rows: _Sharded, recipe: Recipe, crown: Crown, capacity: int) -> dict[int, Branch]:
    """The small nodes' branches. Each node's rows are sent to one shard, and it is finished there."""
    tree, coded, small = crown.tree, rows.coded, crown.small
    homes, count, free = {}, 0, 0
    for node, bud in small.items():
        if bud.size > free:
            count, free = count + 1, capacity
        homes[node], free = count - 1, free - bud.size
    shard_of = np.full(len(tree.nodes), count)
    shard_of[list(homes)] = list(homes.values())

    def deal(site: Workspace, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_place(table, shard_of[coded.placed(site.job, table).places(tree)], count)

    def finish(site: Workspace, table: pa.Table) -> dict[int, Branch]:
        placed = coded.placed(site.job, table)
        roots = np.flatnonzero(placed.extents(tree)["count"]).tolist()
        return _in_memory(placed, recipe, tree, {root: small[root] for root in roots})

    def merge(some: dict[int, Branch], others: dict[int, Branch]) -> dict[int, Branch]:
        some |= others
        check_size(sum(map(size_of, some.values())), recipe.memory_limit)
        return some

    regrouped = rows.shards.rearranged("regrouping rows by node", deal, count)
    branches = regrouped.fold(STAGE, finish, merge)
    regrouped.release()
    return branches


def _upward(rows: Rows, recipe: Recipe, crown: Crown, branches: dict[int, Branch]) -> dict[int, Branch]:
    """The branches of the crown's roots, from those of its small nodes."""
    tree, leaves = crown.tree, np.array(crown.leaves)

    def summed(work: Callable[[int, Batch], Summary], merge: Merge[Summary]) -> dict[int, Summary]:
        return rows.fold(partial(Placed.summed, tree=tree, leaves=leaves, work=work, merge=merge), by_key(merge))

    if len(leaves) and recipe.rules.class_count:
        counts = summed(lambda _, batch: recipe.counts(batch), add)
        branches |= {leaf: recipe.leaf(counts[leaf]) for leaf in counts}
    elif len(leaves):
        boxes = summed(lambda _, batch: Box.of(batch), Box.merged)
        words = summed(lambda leaf, batch: boxes[leaf].words(batch), add)
        branches |= {leaf: recipe.leaf(Scatter.of(boxes[leaf], words[leaf])) for leaf in words}
    for node in reversed(crown.inner):
        left = int(tree.nodes["left"][node])
        branches[node] = recipe.joined(tree, node, branches.pop(left), branches.pop(left + 1))
    return branches
