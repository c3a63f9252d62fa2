"""What a statement gives back."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from mql.data.rows import Rows
from mql.plan.context import Drawing

if TYPE_CHECKING:
    import pandas
    import pyarrow


class Result:
    """A table with the notes made on the way. It is complete, and stays usable after its database is closed."""

    def __init__(
        self, rows: Rows, notes: Sequence[str] = (), is_status: bool = False, drawing: Drawing | None = None
    ) -> None:
        self._rows = rows
        self.notes = list(notes)
        # True if the statement was run for its effect, so that there is no table worth showing.
        self.is_status = is_status or not rows.columns
        # A picture in text, for a shell to show above the table.
        self.drawing = drawing

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self._rows.columns]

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
