"""Itemsets, rules and confounders."""

from mql.charts.table import Chart, ChartTable, ResultKind
from mql.charts.views import ranking, up_to
from mql.mining.patterns.charts import RULES, has_patterns, pattern_bars


def confounders(table: ChartTable) -> Chart:
    title = "The rule's lift, once each item is allowed for"
    chart = ranking(table, title, "items", up_to(table, "item"), table["adjusted_lift"], in_order=True)
    return chart._replace(remarks=[*chart.remarks, "An item that brings it near 1 explains the rule"])


def itemsets(table: ChartTable) -> Chart:
    return pattern_bars(table, "items", "itemsets")


KINDS = (
    RULES,
    ResultKind("itemsets", {"bars": itemsets}, lambda table: has_patterns(table, "items")),
    ResultKind(
        "confounders", {"bars": confounders}, lambda table: table.has("item") and table.has_numbers("adjusted_lift")
    ),
)
