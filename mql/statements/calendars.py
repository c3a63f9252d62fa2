"""CREATE CALENDAR."""

from mql.data.inlining import Inliner
from mql.data.pinning import SESSION, session_part
from mql.data.query import literal
from mql.errors import Error, located
from mql.plan.calendars import DATE_COLUMN
from mql.plan.context import Context
from mql.plan.declaration import Action, Declaration
from mql.plan.embedding import for_keeping
from mql.plan.options import Options
from mql.syntax.tree import Command


def _create_calendar(command: Command, _: Options, context: Context) -> Action:
    (name,), (written,), catalog = command.parts("name"), command.parts("value"), context.workspace.catalog
    with located(name.span):
        catalog.check_name(name.name(), "calendar", "replace" in command.clauses)
    ((_name, kind),) = context.database.describe("SELECT (", context.sql(written), ") FROM (SELECT NULL::DATE AS date)")
    if kind.id != "boolean":
        raise Error("a calendar is a condition on date", "write it as in day(date) = 1", written.span)
    database = context.database
    with located(written.span):
        condition = Inliner(database, DATE_COLUMN).inlined_as_written(for_keeping(written, context))
    parts = {"rows": f"SELECT {literal(condition)} AS condition", SESSION: session_part(database)}
    context.step("store", f"the calendar {name.name()}")
    return Action(lambda: catalog.create(name.name(), "calendar", "condition", command.span.text, parts))


DECLARATIONS = [Declaration("create_calendar", _create_calendar)]
