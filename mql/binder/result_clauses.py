"""HAVING, ORDER BY, LIMIT and OFFSET: SQL over a mining statement's result."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from mql.binder.context import Context
from mql.binder.operator import Step
from mql.data.arrow import from_numpy, to_numpy
from mql.data.query import PRIVATE, Query, joined
from mql.data.rows import Rows
from mql.data.types import BIGINT, Column
from mql.errors import Error
from mql.kernels.job import Array
from mql.syntax.tree import Command


class ResultClauses:
    def __init__(self, command: Command, context: Context, columns: Sequence[Column]) -> None:
        self._command, self._context = command, context
        self._place = f"{PRIVATE}place"
        while any(column.name.lower() == self._place for column in columns):
            self._place += "_"
        having = command.part("having")
        self.having = context.sql(having) if having else None
        self._order = [context.sql(term) for term in command.parts("order_by")]
        self.limit = self._number("limit")
        self.offset = self._number("offset") or 0
        self._step: Step | None = None
        if self.having or self._order:
            # Mistakes should show before the search, and without the column for ties, which an ordinal could name.
            nothing = context.workspace.view(context.database.no_rows(columns))
            where = Query(" WHERE (", self.having, ")") if self.having else ""
            order = Query(" ORDER BY ", joined(self._order)) if self._order else ""
            context.database.describe(context.select(f"FROM ({nothing}) AS {PRIVATE}result", where, order))

    @property
    def wanted(self) -> int | None:
        """How many of the first rows can show."""
        return None if self.limit is None else self.limit + self.offset

    @property
    def cut(self) -> str:
        """LIMIT and OFFSET, to end a query with."""
        limit = "" if self.limit is None else f" LIMIT {self.limit}"
        return limit + (f" OFFSET {self.offset}" if self.offset else "")

    def order_terms(self) -> list[list[str]]:
        """Each term of ORDER BY as its words, in capitals."""
        return [[token.value.upper() for token in term.tokens] for term in self._command.parts("order_by")]

    def is_ordered_by(self, *columns: str, descending: bool) -> bool:
        """Whether there is no ORDER BY, or it begins with one of the columns in that direction."""
        terms = self.order_terms()
        directions = [["DESC"]] if descending else [[], ["ASC"], ["NULLS"]]
        return not terms or (terms[0][0].lower() in columns and terms[0][1:2] in directions)

    def explain(self) -> None:
        names = (["having"] if self.having is not None else []) + ["order_by", "limit", "offset"]
        written = [
            " ".join(self._command.clauses[name].span.text.split()) for name in names if name in self._command.clauses
        ]
        if written:
            self._step = self._context.step("result", " ".join(written))

    def filter(self, rows: Rows) -> Rows:
        with self._timed():
            return self._context.database.run(self._query(rows, self.having, [])) if self.having else rows

    def places(self, rows: Rows) -> Array:
        """Those of the rows that pass HAVING, in the order of ORDER BY."""
        if not (self.having or self._order):
            return np.arange(len(rows))
        with self._timed():
            ordered = self._ordered(self._numbered(rows), self.having, self._order, with_place=True)
            return to_numpy(self._context.database.run(f"SELECT {self._place} FROM (", ordered, ")").table.column(0))

    def arrange(self, rows: Rows) -> Rows:
        """Order and cut rows that are already filtered."""
        with self._timed():
            if self._order:
                cut = "" if self.wanted is None else f" LIMIT {min(self.wanted, len(rows))}"
                rows = self._context.database.run(self._query(rows, None, self._order), cut)
            rows = rows.slice(self.offset, self.limit)
        if self._step:
            self._step.rows = len(rows)
        return rows

    def apply(self, rows: Rows) -> Rows:
        return self.arrange(self.filter(rows))

    def over(self, rows: Callable[[str], Query]) -> Query:
        """The finished rows as SQL, which DuckDB can stream, or sort on disk.

        Given a name, `rows` adds a last column of that name, which numbers them.
        """
        if self._order:
            return Query(self._ordered(rows(self._place), self.having, self._order), self.cut)
        where = Query(" WHERE (", self.having, ")") if self.having else ""
        return self._context.select("FROM (", rows(""), f") AS {PRIVATE}result", where, self.cut)

    def _timed(self) -> AbstractContextManager[None]:
        return self._step.timed() if self._step else nullcontext()

    def _query(self, rows: Rows, condition: Query | None, order: Sequence[Query]) -> Query:
        return self._ordered(self._numbered(rows), condition, order)

    def _numbered(self, rows: Rows) -> Query:
        # Ties keep the statement's own order, so that they fall the same way on any number of threads.
        numbered = Rows.of(
            [*rows.columns, Column(self._place, BIGINT)], [*rows.table.columns, from_numpy(np.arange(len(rows)))]
        )
        return Query(self._context.workspace.view(numbered))

    def _ordered(
        self, numbered: Query, condition: Query | None, order: Sequence[Query], with_place: bool = False
    ) -> Query:
        total = order and self.order_terms()[0][0] == "ALL"
        return self._context.select(
            "SELECT * FROM (" if with_place else f"SELECT * EXCLUDE ({self._place}) FROM (",
            numbered,
            f") AS {PRIVATE}result",
            Query(" WHERE (", condition, ")") if condition else "",
            " ORDER BY ",
            joined(order if total else [*order, f"{self._place} ASC"]),
        )

    def _number(self, clause: str) -> int | None:
        part = self._command.part(clause)
        if part is None or [token.key for token in part.tokens] == ["ALL"]:
            return None
        if re.fullmatch("[0-9]{1,18}", part.span.text):
            return int(part.span.text)
        hint = f"write {clause.upper()} and a whole number, as in {clause.upper()} 10"
        if part.tokens[-1].key in ("%", "PERCENT"):
            raise Error(f"{clause.upper()} takes a number of rows here", hint, part.span)
        ((value,),) = self._context.database.fetch(
            self._context.select("SELECT CAST((", self._context.sql(part), ") AS BIGINT)")
        )
        if value is not None and value < 0:
            raise Error(f"{clause.upper()} cannot be negative", hint, part.span)
        return None if value is None else int(value)
