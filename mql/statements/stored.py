"""SHOW and DROP, for models, series and calendars; and CREATE CALENDAR."""

from functools import partial

from mql.binder.context import Context, for_keeping
from mql.binder.operator import Action
from mql.binder.options import Options
from mql.data.arrow import from_texts
from mql.data.inlining import Inliner
from mql.data.pinning import SESSION, session_part
from mql.data.rows import Rows
from mql.data.types import VARCHAR, Column
from mql.errors import Error, located
from mql.inputs.source import DATE_COLUMN
from mql.syntax.tree import Command


def _kind(command: Command) -> str:
    return next(kind for kind in ("model", "series", "calendar") if {kind, f"{kind}s"} & command.clauses.keys())


class Show:
    def __init__(self, command: Command, _: Options, context: Context) -> None:
        self._kind, self._context = _kind(command), context
        names = ("name", "method", "statement") if self._kind == "model" else ("name", "statement")
        self.columns = [Column(name, VARCHAR) for name in names]
        context.step("show", f"every {self._kind}")

    def run(self) -> Rows:
        found = self._context.workspace.catalog.all(self._kind)
        return Rows.of(
            self.columns, [from_texts([getattr(stored, name) for stored in found]) for name, _ in self.columns]
        )


def drop(command: Command, _: Options, context: Context) -> Action:
    (name,), catalog = command.parts("name"), context.workspace.catalog
    with located(name.span):
        stored = (catalog.find if "if_exists" in command.clauses else partial(catalog.get, may_guess=False))(
            name.name(), _kind(command)
        )
    context.step("drop", f"the {_kind(command)} {name.span.text}")

    def drop() -> None:
        if stored:
            catalog.drop(stored)
            context.workspace.state.loaded.pop(stored.id, None)
            context.workspace.state.models.pop(stored.id, None)

    return Action(drop)


def create_calendar(command: Command, _: Options, context: Context) -> Action:
    (name,), (written,), catalog = command.parts("name"), command.parts("value"), context.workspace.catalog
    with located(name.span):
        catalog.check_name(name.name(), "calendar", "replace" in command.clauses)
    ((_name, kind),) = context.database.describe("SELECT (", context.sql(written), ") FROM (SELECT NULL::DATE AS date)")
    if kind.id != "boolean":
        raise Error("a calendar is a condition on date", "write it as in day(date) = 1", written.span)
    database = context.database
    with located(written.span):
        condition = Inliner(database, DATE_COLUMN).inlined_as_written(for_keeping(written, context))
    parts = {
        "rows": Rows.of([Column("condition", VARCHAR)], [from_texts([condition])]),
        SESSION: session_part(database),
    }
    context.step("store", f"the calendar {name.name()}")
    return Action(lambda: catalog.create(name.name(), "calendar", "condition", command.span.text, parts))
