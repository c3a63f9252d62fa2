"""WITH SAMPLE: whole groups where there are groups, else rows, chosen by a hash so that it can be repeated."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mql.data.query import PRIVATE, Query, joined, quoted
from mql.errors import Error
from mql.plan.options import AMOUNT, SEED, Amount, Option
from mql.syntax.tree import Sql

if TYPE_CHECKING:
    from mql.plan.source import Source

SAMPLE_OPTIONS = (Option("SAMPLE", AMOUNT, "the share or number of groups, or else of rows, to mine"), SEED)


def draw(source: "Source", keys: Sequence[Sql], seed: int) -> Query:
    """SQL for a number that is as good as random, and the same for all rows of a group."""
    if keys:
        identity = joined(source.context.sql(key.without_alias()) for key in keys)
    else:
        # Identical rows are told apart by their number, and it does not matter which has which.
        names = [column.name for column in source.columns]
        columns = (
            ", ".join(quoted(name) for name in names if [other.lower() for other in names].count(name.lower()) == 1)
            or "1"
        )
        identity = Query(f"{columns}, row_number() OVER (PARTITION BY {columns})")
    return Query("hash(xor(hash(", identity, f"), hash({seed + 1}::UBIGINT)))")


def highest_draw(source: "Source", keys: Sequence[Sql], drawn: Query, amount: Amount) -> int:
    if source.context.dry:
        return 0
    # Rows with a NULL key form no group, so they must not take a place in the sample.
    present = (Query("(", source.context.sql(key.without_alias()), ") IS NOT NULL") for key in keys)
    rows = source.select("DISTINCT ", drawn, " AS drawn, ", joined(present, " AND ") if keys else "true", " AS keyed")
    draws = Query("(SELECT drawn FROM (", rows, ") WHERE keyed)")
    database = source.context.database
    ((total, before),) = database.fetch("SELECT count(*), bit_xor(drawn) FROM ", draws)
    lowest = f"(FROM {PRIVATE}draws ORDER BY 1 ASC LIMIT {amount.at_least(total)})"
    figures = f" SELECT (SELECT max(drawn) FROM {lowest}), bit_xor(drawn) FROM {PRIVATE}draws"
    ((highest, again),) = database.fetch(f"WITH {PRIVATE}draws AS MATERIALIZED ", draws, figures)
    if again != before:
        hint = "name it in a WITH clause before the statement, which reads it once"
        raise Error("SAMPLE needs a source that gives the same rows each time", hint)
    return highest or 0
