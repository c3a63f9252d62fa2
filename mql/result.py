"""What a statement gives back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from mql.charts.outline import outline
from mql.data.rows import Rows
from mql.errors import Span
from mql.plan.context import Context, Operator, Step
from mql.plan.passthrough import is_status, run_sql
from mql.plan.scenes import Scene, TreeScene, scene_of
from mql.syntax.tree import Command, Sql

if TYPE_CHECKING:
    import pandas
    import pyarrow


class Result:
    """A table with the notes made on the way. It is complete, and stays usable after its database is closed."""

    def __init__(
        self,
        rows: Rows,
        notes: Sequence[str] = (),
        is_status: bool = False,
        scene: Scene | None = None,
        statement: Span | None = None,
        steps: Sequence[Step] = (),
    ) -> None:
        self._rows = rows
        self.notes = list(notes)
        # True if the statement was run for its effect, so that there is no table worth showing.
        self.is_status = is_status or not rows.columns
        self._scene = scene
        self.statement = statement
        # What EXPLAIN ANALYZE would have shown.
        self.steps = list(steps)

    @staticmethod
    def of_operator(operator: Operator, statement: Command, context: Context) -> "Result":
        rows = operator.run()
        return Result(rows, context.notes, False, scene_of(operator), statement.span, context.steps)

    @staticmethod
    def of_sql(statement: Sql, context: Context) -> "Result":
        rows = run_sql(statement, context)
        return Result(rows, context.notes, is_status(statement, rows), None, statement.span, context.steps)

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self._rows.columns]

    @property
    def drawing(self) -> Callable[[int | None], Iterable[str]] | None:
        """For a tree: gives its outline in at most so many lines, for a shell to show above the table."""
        return partial(outline, self._scene) if isinstance(self._scene, TreeScene) else None

    def fetchall(self) -> list[tuple[Any, ...]]:
        return list(self._rows.tuples())

    def for_display(self, most: int | None = None) -> Iterator[tuple[Any, ...]]:
        """The first rows, with dates, intervals and the like as the text that SQL has for them."""
        return self._rows.slice(0, most).tuples(for_display=True)

    def arrow(self) -> "pyarrow.Table":
        return self._rows.table

    def df(self) -> "pandas.DataFrame":
        return self._rows.frame()

    def __len__(self) -> int:
        return len(self._rows)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<mql.Result: {len(self):,} rows of {', '.join(self.columns) or 'nothing'}>"
