"""The parameters of naive Bayes and of a neural network, as matrices."""

import numpy as np

from mql.charts.figures.matrix import Matrix, Side
from mql.charts.figures.text import number, percent
from mql.charts.table import Chart, ChartTable, ResultKind, how_many, part_of
from mql.charts.views import grid, pivot


def likelihoods(table: ChartTable) -> Chart | None:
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


def weights(table: ChartTable) -> Chart | None:
    layers = table.numbers(table["layer"])
    first = ChartTable(table.rows.take(np.flatnonzero(layers == layers[0])), None)
    chart = (
        grid(first, [table["input"]], [table["unit"]], table["weight"]) if len(first) and not table["layer"] else None
    )
    return chart and chart._replace(title=f"Weights of layer {number(layers[0])}")


KINDS = (
    ResultKind(
        "likelihoods",
        {"matrix": likelihoods},
        lambda table: table.has("class feature value") and table.has_numbers("probability mean stddev"),
    ),
    ResultKind(
        "weights", {"matrix": weights}, lambda table: table.has("input unit") and table.has_numbers("layer weight")
    ),
)
