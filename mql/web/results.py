"""The latest results, kept so that they can be paged, drawn and downloaded.

A page or a file is made outside the workbench's database, so neither waits for a run.
"""

import math
import re
import secrets
import threading
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mql.binder.operator import size_in_words
from mql.charts.page import EMBED_OPTIONS
from mql.charts.picture import Picture
from mql.charts.table import ChartTable, Sort
from mql.errors import Error
from mql.interpreter import Interpreter
from mql.kernels.job import Array
from mql.result import Result
from mql.statements import registry
from mql.web import stretches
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
            raise Error(
                f"the result is larger than the limit of {megabytes(most)}", hint, result.statement, code="limit"
            )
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


def told_kind(result: Result) -> Json:
    table = ChartTable(result.rows, result.rows.chart_data)
    kind = registry.kind_of(table)
    opens_on_picture = kind.opens_on_picture or bool(kind.preferred(table))
    size = size_in_words(len(result), kind.noun, result.steps)
    return {"kind": kind.name, "noun": kind.noun, "size": size, "opens_on_picture": opens_on_picture}


_EXACT_IN_A_DOUBLE = 2**53


class Order(NamedTuple):
    # The column's place, from 0.
    column: int | None = None
    descending: bool = False


def page(result: Result, order: Order, offset: int, limit: int) -> Json:
    """`places` tells where each row stands in the unsorted result."""
    places = _places(result, order, offset, limit)
    told = {"rows": plain(list(result.rows.take(places).tuples(for_display=True))), "places": places.tolist()}
    return told if order.column is None else told | {"is_cut": _is_cut(result)}


def _is_cut(result: Result) -> bool:
    """Whether it has just as many rows as a LIMIT allows, so that a sort may miss the first of all."""
    limits = re.findall(r"\bLIMIT\s+([0-9][0-9_]{0,24})\b", result.statement.text if result.statement else "", re.I)
    return len(result) > 1 and len(result) in (int(limit.replace("_", "")) for limit in limits)


def picture(result: Result, order: Order, view: str | None) -> Json:
    """The views are those of the unsorted result, so that a sort does not change the kind of picture."""
    drawn = picture_in_order(result, order, view)
    about: Json = {"view": drawn.view, "views": result.views(), "title": drawn.title, "caption": drawn.caption}
    about |= {"spec": None if drawn.is_blank else drawn.spec(), "options": EMBED_OPTIONS}
    return about | {"stretch": stretches.told(drawn)}


def picture_in_order(result: Result, order: Order, view: str | None) -> Picture:
    if order.column is None:
        return result.picture(view)
    table = ChartTable(result.rows, result.rows.chart_data, Sort(order.column, _places(result, order, 0, len(result))))
    title = result.plot.given_title if result.plot else ""
    return Picture(table, registry.kind_of(table), view or result.picture().view, title)


def write(result: Result, order: Order, path: Path) -> None:
    """As CSV or as a workbook, by the path's ending."""
    rows = result.rows if order.column is None else result.rows.take(_places(result, order, 0, len(result)))
    with Interpreter() as trusted:
        trusted.last = Result(rows)
        trusted.execute("COPY (FROM _) TO $path", {"path": path})


def _places(result: Result, order: Order, offset: int, limit: int) -> Array:
    """Ties keep their order, so that no row is on two pages."""
    if order.column is None:
        return np.arange(min(offset, len(result)), min(offset + limit, len(result)))
    return result.rows.select([order.column]).places_in_order(order.descending, offset, limit)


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
