"""The k patterns of highest count, when nobody has named a support."""

from collections.abc import Callable

from mql.binder.result_clauses import ResultClauses
from mql.data.rows import Rows
from mql.errors import Error
from mql.kernels.job import Job
from mql.syntax.tree import Command

_FORMS = "write WITH SUPPORT 1% for all patterns above a threshold, or LIMIT 20 for the 20 of highest count"


def orders_by_count(result_clauses: ResultClauses) -> bool:
    return result_clauses.is_ordered_by("count", "support", descending=True)


def check_top_k(command: Command, result_clauses: ResultClauses) -> None:
    """For a statement without SUPPORT."""
    if result_clauses.limit is None:
        raise Error("the statement needs a SUPPORT or a LIMIT", _FORMS)
    if not orders_by_count(result_clauses):
        raise Error(
            "without SUPPORT, the patterns can be ranked only by count", _FORMS, command.clauses["order_by"].span
        )


def first_patterns(job: Job, result_clauses: ResultClauses, search: Callable[[int, int], Rows], noun: str) -> Rows:
    """Filtered rows that hold all those that LIMIT will show.

    `search(top, min_count)` gives the first `top` patterns by count, or all if `top` is 0. Where HAVING has terms
    that the search cannot obey, it is asked for more until enough are left.
    """
    wanted = max(result_clauses.wanted or 0, 1)
    top = min(wanted, job.max_patterns + 1)
    while True:
        found = search(top, 1)
        job.check_patterns(len(found), noun)
        rows = result_clauses.filter(found)
        if len(found) < top:
            return rows
        if len(rows) >= wanted:
            break
        if top == job.max_patterns:
            message = f"only {len(rows):,} of the first {top:,} {noun}, the bound set by max_patterns, meet HAVING"
            raise Error(message, "loosen HAVING, or add a SUPPORT below which to stop looking")
        top = min(4 * top, job.max_patterns)
    if len(result_clauses.order_terms()) > 1:  # The later terms choose among all that tie with the last.
        return result_clauses.filter(search(0, rows.table["count"][wanted - 1].as_py()))
    return rows
