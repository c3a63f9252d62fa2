"""The model protocol: a statement fits a model, the catalog keeps its parts, and the model predicts and evaluates."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from mql.data.rows import Rows
from mql.data.types import Column
from mql.plan.context import Context
from mql.plan.source import Source
from mql.syntax.tree import Command


class Fitted(NamedTuple):
    """All that is stored of a model. `method` tells the registry which class reads the parts."""

    method: str
    result: Rows
    parts: Mapping[str, Rows]


@runtime_checkable
class Learner(Protocol):
    """An operator whose findings can be kept as a model."""

    def fit(self) -> Fitted: ...


class Use(NamedTuple):
    """A model applied to a source, checked and ready to run."""

    columns: Sequence[Column]
    run: Callable[[], Rows]


class Model(Protocol):
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None: ...

    def predict(self, source: Source, command: Command) -> Use: ...

    def evaluate(self, source: Source, command: Command) -> Use: ...
