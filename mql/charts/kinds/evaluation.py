"""How well a model did."""

import numpy as np

from mql.charts.figures.axes import NUMBER, Axis
from mql.charts.figures.matrix import MOST_SIDE, Matrix, Side
from mql.charts.figures.scatter import Scatter
from mql.charts.figures.style import tip
from mql.charts.figures.text import number, percent
from mql.charts.kinds.ranking import ranking, up_to
from mql.charts.table import Chart, Table, as_numbers, highest, part_of
from mql.data.arrow import from_numpy
from mql.plan.scenes import Confusion, Estimates
from mql.wording import counted


def confusion(table: Table) -> Chart | None:
    assert isinstance(table.scene, Confusion)
    target, classes, counts = table.scene
    if not (total := int(counts.sum())):
        return None
    shown = highest(counts[:-1].sum(axis=1).astype(float), MOST_SIDE)
    names = Table(classes, None).labels([0], shown)
    rows = np.append(shown, -1) if counts[-1].any() else shown
    cells = counts[rows][:, shown]
    # The root lets a few mistakes show beside many successes.
    shades = np.sqrt(cells / np.maximum(counts[rows].sum(axis=1, keepdims=True), 1))
    shades *= np.where(np.eye(*cells.shape), 1, -0.7)
    down = Side("actual", [*names, "(another)"][: len(rows)])
    figure = Matrix(down, Side("predicted", names), [[f"{cell:,}" for cell in row] for row in cells], shades, "rows")
    remarks = [f"{percent(np.trace(counts) / total)} right, of {counted(total, 'row')}"]
    remarks += part_of(len(shown), len(classes), "classes", "The commonest {}")
    return Chart(f"Confusion matrix for {target}", remarks, figure)


def estimates(table: Table) -> Chart | None:
    assert isinstance(table.scene, Estimates)
    target, *both = table.scene
    actual, predicted = (as_numbers(from_numpy(values)) for values in both)
    known = np.isfinite(actual) & np.isfinite(predicted)
    if not known.any():
        return None
    actual, predicted = actual[known], predicted[known]
    axis = Axis.around(f"actual {target}", NUMBER, np.append(actual, predicted))
    tips = [tip([("actual", number(x)), ("predicted", number(y))]) for x, y in zip(actual, predicted, strict=True)]
    count, rmse, r2 = (table.numbers(table[name])[0] for name in ("count", "rmse", "r2"))
    remarks = [f"rmse {number(rmse)}, r2 {number(r2)}", "Exact predictions lie on the diagonal"]
    remarks += part_of(len(actual), int(count), "rows", "A sample of {}")
    figure = Scatter(axis, axis._replace(title="predicted"), actual, predicted, tips, has_diagonal=True)
    return Chart(f"Predictions of {target}", remarks, figure)


def score_column(table: Table) -> str | None:
    """For scores that are to be compared: of partitions, or of models."""
    if table.has_numbers("count") and table["count"]:
        return next((name for name in ("accuracy", "rmse", "silhouette", "bic") if table.has_numbers(name)), None)
    return None


def scores(table: Table) -> Chart:
    name = score_column(table) or ""
    keys = up_to(table, "count")[:-1]
    return ranking(table, "Scores", "rows", keys, table[name], percent if name == "accuracy" else number)
