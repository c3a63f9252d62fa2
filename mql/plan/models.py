"""The model protocol: a statement fits a model, the catalog keeps its parts, and the model predicts and evaluates."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from mql.data.catalog import Stored
from mql.data.query import PRIVATE, Query, quoted
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error, located
from mql.plan.context import Context
from mql.plan.features import Features
from mql.plan.options import Options
from mql.plan.partitions import pass_on
from mql.plan.scenes import Scene
from mql.plan.source import Source
from mql.syntax.tree import Command, Sql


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
    run: Callable[[], Rows] | None = None
    # The same rows as SQL, which DuckDB can stream. One of the two is enough.
    query: Callable[[], Query] | None = None
    # To be asked after `run`.
    scene: Callable[[], Scene | None] = lambda: None


@runtime_checkable
class CrossValidated(Protocol):
    """An operator that can be scored on rows that it has not learnt from."""

    def cross_validate(self, folds: int, seed: int) -> Use: ...


class Model(Protocol):
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None: ...

    def predict(self, source: Source, command: Command, options: Options) -> Use: ...

    def evaluate(self, source: Source, command: Command) -> Use: ...


def streamed(
    features: Features, own: Sequence[Column], call: Callable[[], str], values: Callable[[str], Sequence[str]]
) -> Use:
    """The source's rows with columns added. `call` is SQL for a row's answer, and `values` for the columns from it."""
    source, answer = features.source, f"{PRIVATE}answer"
    everything, kept, columns = pass_on(source, own)
    aliases = [field.alias for field in (*source.partition.fields("part"), *kept)]

    def query() -> Query:
        named = (
            f"{value} AS {quoted(name)}" for value, (name, _) in zip([*aliases, *values(answer)], columns, strict=True)
        )
        answered = ", ".join([*aliases, f"{call()} AS {answer}"])
        return Query(f"SELECT {', '.join(named)} FROM (SELECT {answered} FROM ", features.rows(source=everything), ")")

    return Use(columns, query=query)


def refuse_regrouping(command: Command, model: str) -> None:
    for clause in sorted(command.clauses.keys() & {"of", "group_by"}):
        raise Error(f"{model} takes rows as they are", "leave this out", command.clauses[clause].span)


def open_model(name: Sql, context: Context) -> tuple[Model, str]:
    """The stored model, and words for it."""
    return load_model(find_model(name, context), name, context)


def find_model(name: Sql, context: Context) -> Stored:
    if len(name.tokens) == 2 and name.tokens[0].key == "MODEL":
        raise Error("USING takes the model's name alone", f"write USING {name.tokens[1].span.text}", name.span)
    with located(name.span):
        return context.workspace.catalog.get(name.name(), "model")


def load_model(stored: Stored, name: Sql, context: Context) -> tuple[Model, str]:
    with located(name.span):
        model_class = context.registry.model_class(stored.method)
        model = model_class(stored.method, lambda part: context.database.run(f"FROM {stored.table(part)}"), context)
    return model, f"the {stored.method} model {stored.name}"
