"""All that one statement works with while it is bound and run."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from mql.data.catalog import Catalog
from mql.data.database import Database
from mql.data.query import Piece, Query, literal
from mql.data.rows import Rows
from mql.data.scratch import Scratch
from mql.data.types import Column
from mql.errors import Error, Span, located
from mql.kernels.job import Job
from mql.plan.embedding import Definition, render, with_clause
from mql.plan.scenes import Scene
from mql.syntax.tree import Command, Sql
from mql.wording import did_you_mean, without_passwords

if TYPE_CHECKING:
    from mql.plan.models import Model

DEFAULT_MAX_PATTERNS = 10_000_000


class Operator(Protocol):
    """A statement that has been checked, and has told its steps to the context. Only `run` does any work."""

    @property
    def columns(self) -> Sequence[Column]: ...

    def run(self) -> Rows: ...


class Registry(Protocol):
    """The families of statements, which lie above this layer."""

    def bind(self, command: Command, context: "Context") -> Operator: ...

    def model_class(self, method: str) -> "type[Model]": ...


@dataclass
class State:
    """What lasts from one statement to the next, outside the database."""

    max_patterns: int = DEFAULT_MAX_PATTERNS
    escape_formulas: bool = True
    # Stored objects in the form that kernels read, by id. An object never changes, so an entry is never stale.
    loaded: dict[str, Any] = field(default_factory=dict)


@dataclass
class Step:
    """A line of EXPLAIN. Running fills in the figures."""

    name: str
    detail: str
    rows: int | None = None
    seconds: float | None = None

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds = (self.seconds or 0) + time.perf_counter() - start


class Workspace(Scratch):
    """The statement's temporary tables, files and threads."""

    def __init__(self, database: Database, state: State, is_brief: bool = False) -> None:
        super().__init__(database, is_brief)
        self.state = state
        self.files: dict[str, str] = {}

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.database)

    @cached_property
    def job(self) -> Job:
        threads, memory_limit = self.database.limits()
        job = Job(threads, self.state.max_patterns, memory_limit, self.database.stop.heed)
        self.callback(job.close)
        return job

    def inner(self) -> "Workspace":
        """For one shard, whose views and tables must not outlast it."""
        inner = Workspace(self.database, self.state, is_brief=True)
        inner.job, inner._numbers = self.job, self._numbers
        return inner

    @property
    def started_job(self) -> Job | None:
        return self.__dict__.get("job")


@dataclass(frozen=True)
class Context:
    workspace: Workspace
    registry: Registry
    parameters: Mapping[str, Any]
    notes: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    # Of the nested statements that have run, by where they start.
    scenes: dict[int, Scene | None] = field(default_factory=dict)
    # The CTEs in sight, outermost first.
    scope: tuple[Definition, ...] = ()
    # EXPLAIN needs the columns of nested statements, but not their rows.
    dry: bool = False
    # EXPLAIN ANALYZE will show the steps, so one that takes work to describe is worth it.
    analysed: bool = False
    # The SQL is a view's or a macro's, and outlasts the statement's temporary tables and files.
    lasting: bool = False

    @property
    def database(self) -> Database:
        return self.workspace.database

    @property
    def job(self) -> Job:
        return self.workspace.job

    def within(self, scope: tuple[Definition, ...]) -> "Context":
        return replace(self, scope=scope)

    def bind(self, command: Command) -> Operator:
        with located(command.span):
            return self.registry.bind(command, self)

    def sql(self, fragment: Sql) -> Query:
        """The user's SQL as DuckDB is to get it. The statements nested in it run now, so call this once."""
        return render(fragment, self)

    def select(self, *pieces: Piece) -> Query:
        """A query that can see the enclosing CTEs."""
        return Query(with_clause(self.scope), *pieces)

    def parameter(self, name: str, span: Span) -> Any:
        if name.lower() not in self.parameters:
            # As in DuckDB, a variable stands in for a parameter of its name.
            key = literal(name.lower())
            variable = f"SELECT getvariable({key}) FROM duckdb_variables() WHERE lower(name) = {key}"
            for (value,) in self.database.fetch(variable):
                return value
            ways = f'pass {{"{name}": ...}} to execute, or --param {name}=... to mql'
            raise Error(f"the parameter ${name} has no value", did_you_mean(name, self.parameters, ways), span)
        return self.parameters[name.lower()]

    def note(self, text: str) -> None:
        text = without_passwords(text)
        if text not in self.notes:
            self.notes.append(text)

    def revise_notes(self, earlier: Sequence[str], texts: Sequence[str]) -> None:
        """The notes on some batches of a stream give way to those on all so far."""
        self.notes[:] = [text for text in self.notes if text not in earlier]
        for text in texts:
            self.note(text)

    def step(self, name: str, detail: str) -> Step:
        self.steps.append(Step(name, without_passwords(detail)))
        return self.steps[-1]
