"""Ranges as bars, one for each column's width."""

from mql.charts.table import Chart, ChartTable, ResultKind
from mql.charts.views import ranking, up_to


def widths(table: ChartTable) -> Chart:
    return ranking(table, "Ranges", "columns", up_to(table, "feature"), table["width"])


# It is known by its columns, so a query over the result gets the same picture.
KINDS = (ResultKind("ranges", {"bars": widths}, lambda table: table.has("feature") and table.has_numbers("width")),)
