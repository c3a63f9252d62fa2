"""The latest results, kept so that they can be paged, drawn and downloaded.

A page or a file is made in a database of its own, so neither waits for a run.
"""

import math
import secrets
import threading
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from mql.data.query import PRIVATE
from mql.errors import Error
from mql.interpreter import Interpreter
from mql.result import Result
from mql.web.requests import Json, RequestError, ServerLimits, megabytes
from mql.wording import cell_text


class KeptResults:
    def __init__(self, limits: ServerLimits) -> None:
        self._limits = limits
        # The one that was used longest ago comes first.
        self._results: dict[str, Result] = {}
        self._lock = threading.Lock()

    def keep(self, result: Result) -> str:
        most, name = self._limits.kept_bytes, secrets.token_hex(8)
        if _size(result) > most:
            hint = "add a LIMIT, or keep it in the database with CREATE TABLE ... AS"
            raise Error(f"the result is larger than the limit of {megabytes(most)}", hint, result.statement)
        with self._lock:
            results = self._results
            results[name] = result
            while len(results) > self._limits.kept_results or sum(map(_size, results.values())) > most:
                del results[next(iter(results))]
        return name

    def __getitem__(self, name: str) -> Result:
        with self._lock:
            if name not in self._results:
                raise RequestError(404, "this result is no longer kept", "run its statement again")
            result = self._results[name] = self._results.pop(name)
        return result


def _size(result: Result) -> int:
    return result.arrow().get_total_buffer_size()


_PLACE = f"{PRIVATE}place"
_EXACT_IN_A_DOUBLE = 2**53


class Order(NamedTuple):
    # The column's place, from 0.
    column: int | None = None
    descending: bool = False


def page(result: Result, order: Order, offset: int, limit: int) -> Json:
    """`places` tells where each row stands in the unsorted result."""
    if order.column is None:
        rows = list(result.rows.slice(offset, limit).tuples(for_display=True))
        places = list(range(offset, offset + len(rows)))
    else:
        with Interpreter(sandbox=True) as helper:
            helper.last = result
            found = list(helper.execute(f"{_sorted(order)} LIMIT {limit} OFFSET {offset}").for_display())
        rows, places = [row[:-1] for row in found], [row[-1] for row in found]
    return {"rows": plain(rows), "places": places}


def write(result: Result, order: Order, path: Path) -> None:
    """As CSV or as a workbook, by the path's ending."""
    with Interpreter() as trusted:
        trusted.last = result
        query = "FROM _" if order.column is None else f"SELECT * EXCLUDE ({_PLACE}) FROM ({_sorted(order)})"
        trusted.execute(f"COPY ({query}) TO $path", {"path": path})


def plain(value: Any) -> Any:
    """For JSON. A number that a double would change or that JSON lacks becomes text."""
    match value:
        case list() | tuple():
            return [plain(item) for item in value]
        case dict():
            return {cell_text(key): plain(item) for key, item in value.items()}
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        case Decimal():
            return f"{value:f}"
        case int() if abs(value) >= _EXACT_IN_A_DOUBLE:
            return str(value)
    return value if isinstance(value, int | float | None) else str(value)


def _sorted(order: Order) -> str:
    """Ties keep their order, so that no row is on two pages."""
    assert order.column is not None
    key = f"{order.column + 1} {'DESC' if order.descending else 'ASC'} NULLS LAST"
    return f"SELECT *, row_number() OVER () - 1 AS {_PLACE} FROM _ ORDER BY {key}, {_PLACE}"
