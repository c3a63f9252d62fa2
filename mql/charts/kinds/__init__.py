"""The kinds of result, and the pictures that each can give.

A kind is told by its scene or its columns, so a query over a mining result is drawn as that result is.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from mql.charts.kinds import clusters, evaluation, findings, hierarchy, networks, patterns, plain, series, trees
from mql.charts.table import Chart, Table
from mql.data.types import SqlType
from mql.plan.scenes import Confusion, Estimates, Hierarchy, TreeScene

# Gives None if the result lacks what the picture needs.
View = Callable[[Table], Chart | None]


class Kind(NamedTuple):
    name: str
    fits: Callable[[Table], bool]
    # The first that gives a picture is the default.
    views: Mapping[str, View]


def _is_list(kind: SqlType) -> bool:
    return kind.is_list


_KINDS = [
    Kind("tree", lambda t: isinstance(t.scene, TreeScene), {"tree": trees.tree, "bars": trees.leaves}),
    Kind("confusion", lambda t: isinstance(t.scene, Confusion), {"matrix": evaluation.confusion}),
    Kind("estimates", lambda t: isinstance(t.scene, Estimates), {"scatter": evaluation.estimates}),
    Kind(
        "rules",
        lambda t: t.has("lhs rhs", _is_list),
        {"scatter": patterns.rule_scatter, "graph": patterns.rule_graph, "bars": patterns.rule_bars},
    ),
    Kind("itemsets", lambda t: t.has("items", _is_list) and patterns.is_counted(t), {"bars": patterns.itemsets}),
    Kind("sequences", lambda t: t.has("sequence", _is_list) and patterns.is_counted(t), {"bars": patterns.sequences}),
    Kind("leaves", lambda t: t.has("condition prediction") and t.has_numbers("lhs_count"), {"bars": trees.leaves}),
    Kind(
        "clusters",
        lambda t: t.has_numbers("cluster count radius"),
        {"scatter": clusters.scatter, "matrix": clusters.centres, "tree": hierarchy.dendrogram, "bars": clusters.sizes},
    ),
    Kind(
        "merges",
        lambda t: isinstance(t.scene, Hierarchy) or t.has_numbers("step first second distance count"),
        {"tree": hierarchy.dendrogram},
    ),
    Kind(
        "matches", lambda t: t.has("points", series.is_series) and t.has_numbers("distance"), {"lines": series.matches}
    ),
    Kind("network", lambda t: t.has("parent child") and t.has_numbers("strength"), {"graph": networks.graph}),
    Kind("features", lambda t: t.has("feature") and t.has_numbers("score"), {"bars": findings.features}),
    Kind("outliers", lambda t: t.has("outlier") and t.has_numbers("score"), {"scatter": findings.outliers}),
    Kind("beliefs", lambda t: t.has("variable value") and t.has_numbers("probability"), {"bars": findings.beliefs}),
    Kind("confounders", lambda t: t.has("item") and t.has_numbers("adjusted_lift"), {"bars": findings.confounders}),
    Kind(
        "likelihoods",
        lambda t: t.has("class feature value") and t.has_numbers("probability mean stddev"),
        {"matrix": findings.likelihoods},
    ),
    Kind("weights", lambda t: t.has("input unit") and t.has_numbers("layer weight"), {"matrix": findings.weights}),
    Kind("scores", lambda t: bool(evaluation.score_column(t)), {"bars": evaluation.scores}),
    Kind("table", lambda _: True, {}),
]


def kind_of(table: Table) -> Kind:
    return next(kind for kind in _KINDS if kind.fits(table))


def charts_of(table: Table, wanted: str | None = None) -> Iterator[tuple[str, Chart]]:
    """Each view that gives a picture, the default first. Those of any table serve if the kind has none to give."""
    own = {name: partial(view, table) for name, view in kind_of(table).views.items()}
    is_found = False
    for views in (lambda: own, partial(plain.views, table)):
        for name, view in () if is_found else views().items():
            if wanted in (None, name) and (chart := view()):
                is_found = True
                yield name, chart
