"""The model protocol: a statement fits a model, the catalog keeps its parts, and the model predicts and evaluates."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.catalog import StoredObject
from mql.data.query import PRIVATE, Query, quoted
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error, located
from mql.inputs.features import Features
from mql.inputs.partitions import pass_on
from mql.inputs.source import Source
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


class BoundModel(NamedTuple):
    """A model applied to a source, checked and ready to run."""

    columns: Sequence[Column]
    run: Callable[[], Rows] | None = None
    # The same rows as SQL, which DuckDB can stream. One of the two is enough.
    query: Callable[[], Query] | None = None
    # To be asked after `run`.
    chart_data: Callable[[], object] = lambda: None


@runtime_checkable
class CrossValidated(Protocol):
    """An operator that can be scored on rows that it has not learnt from."""

    def cross_validate(self, folds: int, seed: int) -> BoundModel: ...


class Model(Protocol):
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None: ...

    def predict(self, source: Source, command: Command, options: Options) -> BoundModel: ...

    def evaluate(self, source: Source, command: Command) -> BoundModel: ...


def streamed(
    features: Features, own: Sequence[Column], call: Callable[[], str], values: Callable[[str], Sequence[str]]
) -> BoundModel:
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

    return BoundModel(columns, query=query)


def refuse_regrouping(command: Command, model: str) -> None:
    """For a model that finds its own columns in new rows, so that OF and GROUP BY would mean nothing."""
    for clause in sorted(command.clauses.keys() & {"of", "group_by"}):
        raise Error(f"{model} takes rows as they are", "leave this out", command.clauses[clause].span)


def find_model(name: Sql, context: Context) -> StoredObject:
    if len(name.tokens) == 2 and name.tokens[0].key == "MODEL":
        raise Error("USING takes the model's name alone", f"write USING {name.tokens[1].span.text}", name.span)
    with located(name.span):
        return context.workspace.catalog.get(name.name(), "model")


def read_part(stored: StoredObject, context: Context, part: str) -> Rows:
    return context.database.run(f"FROM {stored.table(part)}")
