"""EXPLAIN and EXPLAIN ANALYZE."""

from dataclasses import replace

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column
from mql.statements.sql import checked_sql
from mql.syntax.tree import Command


class Explain:
    def __init__(self, command: Command, _: Options, context: Context) -> None:
        self._analyze = "analyze" in command.clauses
        (self._subject,) = command.clauses["subject"].parts
        self._context = replace(context, dry=not self._analyze, analysed=self._analyze)
        self.columns = [Column("step", VARCHAR), Column("detail", VARCHAR)]
        if self._analyze:
            self.columns += [Column("rows", BIGINT), Column("seconds", DOUBLE)]

    def run(self) -> Rows:
        context, steps = self._context, self._context.steps
        if isinstance(self._subject, Command):
            operator = context.bind(self._subject)
            if self._analyze:
                operator.run()
        else:
            plan = context.database.run(
                "EXPLAIN ANALYZE " if self._analyze else "EXPLAIN ", checked_sql(self._subject, context)
            )
            if not steps:
                return plan
            context.step("sql", plan.table.column(1)[0].as_py().rstrip())

        arrays = [from_texts([step.name for step in steps]), from_texts([step.detail for step in steps])]
        if self._analyze:
            for figures, dtype in (
                ([step.rows for step in steps], np.int64),
                ([step.seconds for step in steps], np.float64),
            ):
                known = np.array([figure is not None for figure in figures], bool)
                arrays.append(from_numpy(np.array([figure or 0 for figure in figures], dtype), known))
        return Rows.of(self.columns, arrays)
