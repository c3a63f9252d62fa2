"""Features as ranked bars, and outliers among the other rows."""

import numpy as np

from mql.charts.figures.axes import NUMBER, WHOLE, Axis
from mql.charts.figures.scatter import Scatter
from mql.charts.figures.style import GREY, RED, Groups
from mql.charts.table import MOST_DOTS, Chart, ChartTable, ResultKind, highest, how_many, left_out, spread
from mql.charts.views import ranking, up_to
from mql.data.arrow import to_numpy


def features(table: ChartTable) -> Chart:
    return ranking(table, "Features", "features", up_to(table, "feature"), table["score"])


def outliers(table: ChartTable) -> Chart | None:
    scores = table.numbers(table["score"])
    known = np.flatnonzero(np.isfinite(scores))
    if not len(known) or table.types[table["outlier"]].id != "boolean":
        return None
    flags = to_numpy(table.rows.table.column(table["outlier"]))
    remarks = [f"{how_many(flags):,} of {len(table):,} rows stand out", *left_out(np.isfinite(scores))]
    if len(known) > MOST_DOTS:
        known = known[np.union1d(highest(scores[known], MOST_DOTS // 3), spread(len(known), MOST_DOTS * 2 // 3))]
        remarks.append(f"The {MOST_DOTS // 3:,} highest scores, and a sample of the others")
    x, y, members = known + 1.0, scores[known], flags[known].astype(int)
    axes = Axis.around("row", WHOLE, x), Axis.around("score", NUMBER, y)
    groups = Groups("", ["usual", "outlier"], [GREY, RED])
    return Chart("Outliers", remarks, Scatter(*axes, x, y, table.tips(known), members, groups))


KINDS = (
    ResultKind("features", {"bars": features}, lambda table: table.has("feature") and table.has_numbers("score")),
    ResultKind("outliers", {"scatter": outliers}, lambda table: table.has("outlier") and table.has_numbers("score")),
)
