"""MQL's own settings. All others are DuckDB's."""

import re

from mql.binder.context import Context
from mql.binder.operator import Action
from mql.binder.options import Options
from mql.binder.workspace import DEFAULT_MAX_PATTERNS
from mql.data.failures import sandbox_refusal
from mql.data.spark.tables import has_pyspark, require_spark
from mql.errors import Error
from mql.syntax.tree import Command

_HIGHEST = 2_000_000_000
_MASTER = re.compile(r"local((-cluster)?\[[\d*, ]+\])?|yarn|(spark|k8s)://.+")


def set_max_patterns(command: Command, _: Options, context: Context) -> Action:
    if context.database.sandbox:
        raise sandbox_refusal("SET")
    number = DEFAULT_MAX_PATTERNS
    if value := command.part("value"):
        ((number,),) = context.database.fetch("SELECT TRY_CAST((", context.sql(value), ") AS BIGINT)")
        if number is None or not 1 <= number <= _HIGHEST:
            raise Error(
                "max_patterns cannot take this value", f"give a whole number from 1 to {_HIGHEST:,}", value.span
            )
    context.step("set", f"max_patterns = {number}")
    return Action(lambda: setattr(context.workspace.state, "max_patterns", number))


def set_escape_formulas(command: Command, _: Options, context: Context) -> Action:
    if context.database.sandbox:
        raise sandbox_refusal("SET")
    escapes = True
    if value := command.part("value"):
        ((escapes,),) = context.database.fetch("SELECT TRY_CAST((", context.sql(value), ") AS BOOLEAN)")
        if escapes is None:
            raise Error("escape_formulas cannot take this value", "give true or false", value.span)
    context.step("set", f"escape_formulas = {str(escapes).lower()}")
    return Action(lambda: setattr(context.workspace.state, "escape_formulas", escapes))


def set_spark(command: Command, _: Options, context: Context) -> Action:
    if context.database.sandbox:
        raise sandbox_refusal("Spark")
    master = None
    if value := command.part("value"):
        ((master,),) = context.database.fetch("SELECT (", context.sql(value), ")::VARCHAR")
        if not _MASTER.fullmatch(master or ""):
            hint = "write 'spark://host:7077', 'local[2]', 'yarn' or 'k8s://...'"
            raise Error("this is not the address of a Spark master", hint, value.span)
    context.step("set", f"spark = {master}")

    def change() -> None:
        if master is None and not has_pyspark():
            return
        require_spark(context.database.sandbox)
        from mql.data.spark.session import connect, disconnect

        if master is None:
            disconnect()
            return
        with context.job.reporting("starting Spark") as check_cancelled:
            connect(master, check_cancelled)

    return Action(change)
