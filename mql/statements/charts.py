"""The kinds of result that EVALUATE gives."""

from mql.mining.supervised.charts import EVALUATIONS

KINDS = EVALUATIONS
