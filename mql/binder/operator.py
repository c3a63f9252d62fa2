"""What a bound statement is to the rest of the program."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from mql.data.query import Query
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import Column
from mql.wording import counted


class Operator(Protocol):
    """A statement that has been checked, and has told its steps to the context. Only `run` does any work."""

    @property
    def columns(self) -> Sequence[Column]: ...

    def run(self) -> Rows: ...


@dataclass
class Step:
    """A line of EXPLAIN. Running fills in the figures."""

    name: str
    detail: str
    rows: int | None = None
    seconds: float | None = None
    # For the shell's summary: what the rows of a step that reads input are, and the method of one that does the work.
    unit: str = ""
    method: str = ""
    # For a step that reads baskets: the OF that was left out, where other clauses helped to decide it.
    implied_items: str = ""
    # For a search with COMPARE: the number of partitions, each of which has a row for every pattern.
    compared: int = 0

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds = (self.seconds or 0) + time.perf_counter() - start


def size_in_words(rows: int, noun: str, steps: Sequence[Step]) -> str:
    """Of a result whose rows are each one `noun`, unless COMPARE has repeated them for every partition."""
    step = next((step for step in steps if step.compared > 1), None)
    if not step or noun == "row":
        return counted(rows, noun)
    if rows != step.rows:
        return counted(rows, "row")
    return f"{counted(rows, 'row')} ({counted(rows // step.compared, noun)} in each of {step.compared:,} partitions)"


@dataclass(frozen=True)
class Action:
    """An operator that changes something, and gives no rows."""

    effect: Callable[[], object]
    columns: Sequence[Column] = ()

    def run(self) -> Rows:
        self.effect()
        return NO_ROWS


@runtime_checkable
class Streaming(Protocol):
    def as_query(self) -> Query | None:
        """The operator's rows as SQL that never holds them all, if it can give them so."""


@runtime_checkable
class HasChartData(Protocol):
    """A model, or an operator once it has run."""

    @property
    def chart_data(self) -> object: ...


@dataclass(frozen=True)
class ChartedRows(Rows):
    """A result's rows, which keep their chart data when a later statement names them as `_`."""

    chart_data: object


def chart_data_of(subject: object) -> object:
    return subject.chart_data if isinstance(subject, HasChartData) else None
