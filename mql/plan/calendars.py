"""DURING: the rows whose date is in a stored calendar."""

from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from mql.data.pinning import Pinning
from mql.data.plans import is_random, operators
from mql.data.query import PRIVATE, Query, quoted
from mql.data.rows import Rows
from mql.data.types import Column, SqlType
from mql.errors import Error, located
from mql.plan.shards import shards_of
from mql.syntax.tree import Clause
from mql.wording import listing

if TYPE_CHECKING:
    from mql.plan.source import Source

# What a calendar's condition sees.
DATE_COLUMN = [Column("date", SqlType("date", "DATE"))]


def in_calendar(source: "Source", clause: Clause) -> Query:
    """A condition on the source's rows. The calendar is asked once about each date, if those stay the same."""
    context, (name, *on) = source.context, clause.sql
    with located(name.span):
        stored = context.workspace.catalog.get(name.name(), "calendar")
    moment = context.sql(on[0]) if on else Query(quoted(_only_date_column(source, clause)))
    ((_, kind),) = context.database.describe(source.select("(", moment, ")"))
    if not kind.is_dated:
        hint = "use a date or timestamp; for text, strptime(...) or LOAD ... WITH DATES"
        raise Error(f"DURING needs a date, and this is {'text' if kind.is_text else kind.sql}", hint, on[0].span)

    day = Query("CAST((", moment, ") AS DATE)")
    ((condition,),) = context.database.fetch(f"SELECT condition FROM {stored.table('rows')}")
    with located(name.span):
        condition = Pinning.of(stored, context.database).pinned(condition, DATE_COLUMN)
    if not source.on_spark and is_random(operators(context.database, source.select(day))):
        return Query(f"(SELECT ({condition}) FROM (VALUES (", day, f")) AS {PRIVATE}calendar(date))")
    chosen = []
    if not context.dry:
        days = _distinct_days(source, day)
        with located(name.span):
            chosen = context.database.fetch("SELECT date::VARCHAR FROM (", days, f") WHERE ({condition})")
    # Constants, unlike a subquery, keep the rows in their order.
    listed = ", ".join(f"DATE '{date}'" for (date,) in chosen if date)
    return Query(day, f" IN ({listed})") if listed else Query("false")


def _distinct_days(source: "Source", day: Query) -> Query:
    shards = shards_of(source, source.select(day, " AS date"), growth=2) if source.on_spark else None
    if shards is None:
        return source.select("DISTINCT ", day, " AS date")
    days = shards.fold(
        "listing dates", lambda _, rows: pc.unique(rows.column(0)), lambda *both: pc.unique(pa.concat_arrays(both))
    )
    shards.release()
    return Query(source.context.workspace.view(Rows.of(shards.columns, [days])))


def _only_date_column(source: "Source", clause: Clause) -> str:
    names = [column.name for column in source.columns if column.type.is_dated]
    if len(names) != 1:
        choices = f"one of {listing(names)}" if names else "an expression that gives a date"
        raise Error("it is not clear which date DURING is to look at", f"add ON and {choices}", clause.span)
    return names[0]
