"""The model protocol: a statement fits a model, the catalog keeps its parts, and the model predicts and evaluates."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.plan.context import Context
from mql.plan.source import Source
from mql.syntax.tokens import QUOTED, WORD
from mql.syntax.tree import Sql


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

    def predict(self, source: Source) -> Use: ...

    def evaluate(self, source: Source) -> Use: ...


def stored_name(name: Sql) -> str:
    """The name of a model or series, as written."""
    if len(name.tokens) > 1 or name.tokens[0].kind not in (WORD, QUOTED):
        hint = "models and series belong to the current schema; switch to another with USE"
        raise Error("expected a plain name", hint, name.span)
    return name.tokens[0].value
