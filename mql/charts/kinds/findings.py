"""Features, outliers, inferences, confounders, and the parameters of classifiers."""

import numpy as np

from mql.charts.figures.axes import NUMBER, WHOLE, Axis
from mql.charts.figures.matrix import Matrix, Side
from mql.charts.figures.scatter import Scatter
from mql.charts.figures.style import GREY, RED, Groups
from mql.charts.figures.text import number, percent
from mql.charts.kinds.grids import grid, pivot
from mql.charts.kinds.ranking import ranking, up_to
from mql.charts.table import Chart, Table, highest, how_many, left_out, part_of
from mql.data.arrow import to_numpy
from mql.plan.scenes import MOST_DOTS, spread


def features(table: Table) -> Chart:
    return ranking(table, "Features", "features", up_to(table, "feature"), table["score"])


def beliefs(table: Table) -> Chart:
    return ranking(table, "Probabilities", "values", [table["variable"], table["value"]], table["probability"], percent)


def confounders(table: Table) -> Chart:
    title = "The rule's lift, once each item is allowed for"
    chart = ranking(table, title, "items", up_to(table, "item"), table["adjusted_lift"], in_order=True)
    return chart._replace(remarks=[*chart.remarks, "An item that brings it near 1 explains the rule"])


def outliers(table: Table) -> Chart | None:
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


def likelihoods(table: Table) -> Chart | None:
    """Naive Bayes: a category's probability in each class, and a number's mean and deviation."""
    if table["class"]:  # There are partitions.
        return None
    lines, rows, across = pivot(table, [table["feature"], table["value"]], [table["class"]])
    shares, means, deviations = (table.numbers(table[name])[rows] for name in ("probability", "mean", "stddev"))
    texts = np.full(rows.shape, "", object)
    for at in map(tuple, np.argwhere(rows >= 0)):
        texts[at] = percent(shares[at]) if np.isnan(means[at]) else f"{number(means[at])} ± {number(deviations[at])}"
    # A mean is as dark as it lies above the lowest class's, in deviations.
    above = (means - np.fmin.reduce(means, axis=1, keepdims=True)) / (5 * deviations.clip(1e-150))
    shades = np.where(np.isnan(means), shares, above)
    labels = [name.replace("NULL · NULL", "(share of rows)").removesuffix(" · NULL") for name in lines.labels]
    figure = Matrix(
        Side("feature", labels), across, texts.tolist(), np.nan_to_num(shades).clip(0, 1) * (rows >= 0), "value"
    )
    return Chart("Naive Bayes", part_of(how_many(rows >= 0), len(table), "rows", "The first {}"), figure)


def weights(table: Table) -> Chart | None:
    layers = table.numbers(table["layer"])
    first = Table(table.rows.take(np.flatnonzero(layers == layers[0])), None)
    chart = (
        grid(first, [table["input"]], [table["unit"]], table["weight"]) if len(first) and not table["layer"] else None
    )
    return chart and chart._replace(title=f"Weights of layer {number(layers[0])}")
