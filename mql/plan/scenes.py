"""What an operator or a stored model knows about its picture, beyond its rows.

A scene is small, or shares what was made anyway, and it never needs the database: a result outlives that.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from mql.data.rows import Rows
from mql.kernels.job import Array
from mql.syntax.tree import Sql, With

if TYPE_CHECKING:
    from mql.kernels.clusters.linkage import Merges

MOST_DOTS = 3_000


class TreeNode(NamedTuple):
    rows: int
    prediction: str
    # The place of the predicted class and its share of the rows; for a regression, the mean and None.
    value: float
    share: float | None
    # Each child with the test that leads to it.
    branches: Sequence[tuple[int, str]]


class TreeScene(NamedTuple):
    target: str
    leaves: int
    # The root is 0.
    node: Callable[[int], TreeNode]


class Hierarchy(NamedTuple):
    merges: "Merges"
    # Gives the columns of the rows that were merged, in the order of their numbers.
    columns: Callable[[], Sequence[pa.Array]]


class ClusterScene(NamedTuple):
    # For each column, what 1 stands for in the space that was clustered.
    units: Array
    # Some members in the columns' own units, and the cluster of each, from 0. BIRCH has only its summaries to give.
    members: Array
    labels: Array
    member_noun: str = "rows"
    hierarchy: Hierarchy | None = None


class Confusion(NamedTuple):
    target: str
    classes: Rows
    # [actual, predicted]. A last row counts the classes that the model lacks.
    counts: Array


class Estimates(NamedTuple):
    """Some of the rows on which a regression was scored."""

    target: str
    actual: Array
    predicted: Array


class MatchScene(NamedTuple):
    query: Array
    normalize: bool


class NetworkScene(NamedTuple):
    unlinked: Sequence[str]
    # Gives the edges whose direction neither the data nor the user gave.
    loose: Callable[[], Collection[tuple[str, str]]]


Scene = TreeScene | ClusterScene | Hierarchy | Confusion | Estimates | MatchScene | NetworkScene


@runtime_checkable
class Depicted(Protocol):
    """A model, or an operator once it has run."""

    @property
    def scene(self) -> Scene | None: ...


@dataclass(frozen=True)
class DepictedRows(Rows):
    """A result's rows, which keep their scene when a later statement names them as `_`."""

    scene: Scene | None


def scene_of(subject: object) -> Scene | None:
    return subject.scene if isinstance(subject, Depicted) else None


def scene_in(statement: Sql, nested: Mapping[int, Scene | None]) -> Scene | None:
    """That of a mining statement which has only brackets around it, or CTEs before it."""
    tokens = statement.tokens
    while len(tokens) == 1 and tokens[0].children:
        tokens = tokens[0].children
    for hole in statement.holes:
        if isinstance(hole, With) and hole.span.start == tokens[0].start:
            return scene_in(hole.rest, nested)
    return nested.get(tokens[0].start)


def spread(size: int, most: int = MOST_DOTS) -> Array:
    """Places of at most so many rows, in order. They are random, since even steps could fall in with a period."""
    if size <= most:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, most, replace=False))
