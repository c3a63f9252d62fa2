"""What the specs of the statements with PREDICTING share."""

from mql.binder.spec import PARTITIONS, ROWS, VARIES
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column

LABELLED_ROWS = ("PREDICTING column", *ROWS, PARTITIONS)
REFUSED_GROUPING = dict.fromkeys(
    ("group_by", "sequence_by"), ("PREDICTING takes rows as they are", "group them in a subquery in FROM")
)

# A row for each leaf of a tree, or for each prediction rule.
CONDITION_COLUMNS = (
    Column("condition", VARCHAR),
    Column("prediction", VARIES),
    Column("count", BIGINT),
    Column("support", DOUBLE),
    Column("confidence", DOUBLE),
    Column("lhs_count", BIGINT),
)
REGRESSION_COLUMNS = tuple(Column("rmse", DOUBLE) if one.name == "confidence" else one for one in CONDITION_COLUMNS)
