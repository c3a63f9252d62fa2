"""Sequences and sequential rules."""

from mql.charts.table import Chart, ChartTable, ResultKind
from mql.mining.patterns.charts import RULES, has_patterns, pattern_bars


def sequences(table: ChartTable) -> Chart:
    return pattern_bars(table, "sequence", "sequences")


KINDS = (RULES, ResultKind("sequences", {"bars": sequences}, lambda table: has_patterns(table, "sequence")))
