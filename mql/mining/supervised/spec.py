"""What the specs of the statements with PREDICTING share."""

from mql.binder.spec import PARTITIONS, ROWS, VARIES
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column

LABELLED_ROWS = ("PREDICTING column", *ROWS, PARTITIONS)

# A row for each leaf of a tree, or for each prediction rule.
CONDITION_COLUMNS = (
    Column("condition", VARCHAR),
    Column("prediction", VARIES),
    Column("count", BIGINT),
    Column("support", DOUBLE),
    Column("confidence", DOUBLE),
    Column("lhs_count", BIGINT),
)
