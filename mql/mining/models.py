"""The model protocol: a statement fits a model, the catalog keeps its parts, and the model predicts and evaluates."""

from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.catalog import StoredObject
from mql.data.database import Database
from mql.data.pinning import SESSION, Pinning, current_settings
from mql.data.query import PRIVATE, Query, quoted
from mql.data.reader import BATCH_ROWS
from mql.data.rows import Rows
from mql.data.spark.tables import SparkResult
from mql.data.stop import awaited
from mql.data.types import BIGINT, Column
from mql.errors import Error, located
from mql.inputs.features import Features
from mql.inputs.partitions import pass_on
from mql.inputs.source import NOTHING, Selection, Source
from mql.syntax.tree import Command, Sql
from mql.threads import DaemonPool

Outcome = TypeVar("Outcome")

_ROW_NUMBER = "row_number() OVER ()"
# A batch of fewer rows is not worth a thread.
_FEW_ROWS = 256
# Bounds on the models that are kept between statements: their number, and the bytes of their tables. Their decoded
# forms take a few times as much.
_MOST_KEPT, _MOST_KEPT_BYTES, _KEPT_SHARE_OF_MEMORY = 16, 1 << 24, 1 / 64


class Fitted(NamedTuple):
    """All that is stored of a model. `method` tells the registry which class reads the parts."""

    method: str
    result: Rows
    parts: Mapping[str, Rows]


@runtime_checkable
class Learner(Protocol):
    """An operator whose findings can be kept as a model."""

    def fit(self) -> Fitted: ...


class OnSpark(Protocol):
    def kept(self) -> SparkResult:
        """All the rows, on the executors' disks until they are released."""

    def first(self, wanted: int) -> Rows:
        """So many of the first rows of each block, among which are those of the whole. They have passed HAVING."""


class BoundModel(NamedTuple):
    """A model applied to a source, checked and ready to run."""

    columns: Sequence[Column]
    run: Callable[[], Rows] | None = None
    # The same rows as SQL, which DuckDB can stream. One of the two is enough. `ResultClauses.over` calls it.
    query: Callable[[str], Query] | None = None
    # To be asked after `run`.
    chart_data: Callable[[], object] = lambda: None
    # The rows of `query` by a faster way, for when no SQL is to follow but the LIMIT and OFFSET that it is given.
    batches: Callable[[str], Generator[pa.RecordBatch, None, None]] | None = None
    # For a PREDICT whose source lies on Spark, where `query` and `batches` cannot read it.
    on_spark: OnSpark | None = None


@runtime_checkable
class CrossValidated(Protocol):
    """An operator that can be scored on rows that it has not learnt from."""

    def cross_validate(self, options: Options) -> BoundModel: ...


@runtime_checkable
class PredictsOwnRows(Protocol):
    """An operator that can stand in brackets after PREDICT, whose command and options these are."""

    def predict_own_rows(self, command: Command, options: Options) -> BoundModel: ...


class Model(Protocol):
    def __init__(self, method: str, part: "StoredParts", context: Context) -> None:
        """It must run no kernel and no stored SQL, since the parts may not have been checked yet."""

    def check(self) -> None:
        """For parts from a file: refuse SQL that reads more than a row, and numbers that a kernel could not trust."""

    def predict(self, source: Source, command: Command, options: Options) -> BoundModel: ...

    def evaluate(self, source: Source, command: Command) -> BoundModel: ...


def streamed(
    features: Features,
    own: Sequence[Column],
    call: Callable[[], str],
    values: Callable[[str], Sequence[str]],
    keeps_order: bool = False,
) -> BoundModel:
    """The source's rows with columns added. `call` is SQL for a row's answer, and `values` for the columns from it.

    `keeps_order` says that selecting the features leaves the rows as FROM and WHERE give them. They are then numbered
    as they are read, which DuckDB can do on all threads for a table. Numbered later, they take only one.
    """
    source, answer = features.source, f"{PRIVATE}answer"
    everything, kept, columns = pass_on(source, own)
    aliases = [field.alias for field in (*source.partition.fields("part"), *kept)]

    def query(place: str) -> Query:
        named = [
            f"{value} AS {quoted(name)}" for value, (name, _) in zip([*aliases, *values(answer)], columns, strict=True)
        ]
        numbers = Selection(Query(_ROW_NUMBER), [Column(place, BIGINT)]) if place and keeps_order else NOTHING
        early = [field.alias for field in numbers.fields("number")]
        named += [f"{early[0] if early else _ROW_NUMBER} AS {place}"] if place else []
        answered = ", ".join([*aliases, *early, f"{call()} AS {answer}"])
        rows = features.rows(source=everything, number=numbers)
        return Query(f"SELECT {', '.join(named)} FROM (SELECT {answered} FROM ", rows, ")")

    return BoundModel(columns, query=query)


def read_and_map(
    context: Context, query: Query, work: Callable[[pa.RecordBatch], Outcome]
) -> Generator[Outcome, None, None]:
    """The work on each batch of a query's rows, in order. It is done on other threads while later ones are read."""
    database, threads = context.database, context.job.threads
    # Not the job's own workers, so that the work may still share itself out among those.
    pool, pending = DaemonPool(threads, "mql-batch"), deque[Future[Outcome]]()

    def oldest() -> Outcome:
        awaited(pending[0], database.stop.check_cancelled)
        return pending.popleft().result()

    try:
        with closing(database.stream(query, rows=BATCH_ROWS)) as batches:
            for batch in batches:
                if len(batch) < _FEW_ROWS and not pending:
                    yield work(batch)
                    continue
                pending.append(pool.submit(work, batch))
                if len(pending) > threads:
                    yield oldest()
        while pending:
            yield oldest()
    finally:
        if pending:  # The statement has failed.
            context.job.cancelled[0] = 1
        pool.shutdown(cancel_futures=True)


def refuse_regrouping(command: Command, model: str) -> None:
    """For a model that finds its own columns in new rows, so that OF and GROUP BY would mean nothing."""
    for clause in sorted(command.clauses.keys() & {"of", "group_by"}):
        raise Error(f"{model} takes rows as they are", "leave this out", command.clauses[clause].span)


def new_model_name(command: Command, context: Context) -> str:
    """The name under which a statement is to store a model, if it is free or may be replaced."""
    (written,) = command.parts("name")
    with located(written.span):
        context.workspace.catalog.check_name(written.name(), "model", "replace" in command.clauses)
    return written.name()


def store_model(context: Context, name: str, method: str, statement: str, parts: Mapping[str, Rows]) -> None:
    catalog, kept = context.workspace.catalog, context.workspace.state.models
    if kept and (replaced := catalog.find(name, "model")):
        kept.pop(replaced.id, None)
    catalog.create(name, "model", method, statement, parts)


def find_model(name: Sql, context: Context) -> StoredObject:
    if len(name.tokens) == 2 and name.tokens[0].key == "MODEL":
        raise Error("USING takes the model's name alone", f"write USING {name.tokens[1].span.text}", name.span)
    with located(name.span):
        return context.workspace.catalog.get(name.name(), "model")


@dataclass
class _Kept:
    """What has been read of a model, and made from that."""

    parts: dict[str, Rows] = field(default_factory=dict)
    nbytes: int = 0
    decoded: dict[str, Any] = field(default_factory=dict)
    # With the connection's settings that it is for.
    pinning: tuple[dict[str, str], Pinning] | None = None


class StoredParts:
    """Reads a model's tables by name. A model never changes, so those of the latest few are kept between statements."""

    def __init__(self, stored: StoredObject, context: Context) -> None:
        self._stored, self._context, self._models = stored, context, context.workspace.state.models
        self._kept: _Kept = self._models.pop(stored.id, None) or _Kept()
        self._models[stored.id] = self._kept
        self._trim()

    def __call__(self, part: str) -> Rows:
        if (rows := self._kept.parts.get(part)) is None:
            rows = self._context.database.run(f"FROM {self._stored.table(part)}")
            self._kept.nbytes += rows.table.nbytes
            # Moments are read in the connection's time zone, which may change.
            is_zoned = any(leaf.id == "timestamp with time zone" for _, kind in rows.columns for leaf in kind.leaves)
            if is_zoned or self._kept.nbytes > self._capacity:
                self._models.pop(self._stored.id, None)
            else:
                self._kept.parts[part] = rows
                self._trim()
        return rows

    def decoded(self, name: str, decode: Callable[[], Outcome]) -> Outcome:
        """Made once from the parts alone. It must hold on to nothing of the statement's."""
        if name not in self._kept.decoded:
            self._kept.decoded[name] = decode()
        outcome: Outcome = self._kept.decoded[name]
        return outcome

    def all(self) -> "GivenParts":
        """To send to another machine."""
        return GivenParts({part: self(part) for part in self._context.workspace.catalog.parts(self._stored)})

    def pinning(self, database: Database) -> Pinning:
        settings = current_settings(database)
        if not (self._kept.pinning and self._kept.pinning[0] == settings):
            self._kept.pinning = settings, Pinning.of(self._stored, database)
        return self._kept.pinning[1]

    @property
    def _capacity(self) -> float:
        return min(_MOST_KEPT_BYTES, _KEPT_SHARE_OF_MEMORY * self._context.job.memory_limit)

    def _trim(self) -> None:
        """The least recently used go first."""
        models = self._models
        while len(models) > _MOST_KEPT or sum(kept.nbytes for kept in models.values()) > self._capacity:
            del models[next(iter(models))]


class GivenParts(StoredParts):
    """The parts of a model that is not in the database."""

    def __init__(self, parts: Mapping[str, Rows]) -> None:
        self._kept = _Kept(dict(parts))

    def __call__(self, part: str) -> Rows:
        return self._kept.parts[part]

    def pinning(self, database: Database) -> Pinning:
        settings = dict(self(SESSION).tuples()) if SESSION in self._kept.parts else {}
        return Pinning(database, settings, current_settings(database))
