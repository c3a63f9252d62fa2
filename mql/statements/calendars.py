"""CREATE CALENDAR."""

from mql.data.query import Query
from mql.errors import Error, located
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
    rows = Query("SELECT $condition AS condition", parameters={"condition": for_keeping(written, context)})
    context.step("store", f"the calendar {name.name()}")
    return Action(lambda: catalog.create(name.name(), "calendar", "condition", command.span.text, {"rows": rows}))


DECLARATIONS = [Declaration("create_calendar", _create_calendar)]
