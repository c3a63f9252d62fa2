"""All that is declared of MINE RANGES. Help, completion, the form and the contract tests are derived from this."""

from mql.binder.forms import FormDefaults, FormValues, Roles
from mql.binder.options import SAMPLE_OPTIONS, SHARE, Option
from mql.binder.spec import OPTIONS, PARTITIONS, RESULT_CLAUSES, ROWS, StatementSpec
from mql.data.types import DOUBLE, VARCHAR, Column

RANGE_COLUMNS = (Column("feature", VARCHAR), Column("low", DOUBLE), Column("high", DOUBLE), Column("width", DOUBLE))


def _form(roles: Roles) -> FormValues:
    return {"OF": [column for column in roles.numbers if not column.is_identifier]}


SPECS = (
    StatementSpec(
        "mine_ranges",
        "the least and greatest value of each column",
        ["MINE RANGES", *ROWS, PARTITIONS, OPTIONS, *RESULT_CLAUSES],
        "MINE RANGES OF age, salary FROM customers WITH MARGIN 10%;",
        "mql.families.ranges.operator:MineRanges",
        options=[Option("MARGIN", SHARE, "the share of a range's width to add at each end", 0.0), *SAMPLE_OPTIONS],
        columns=RANGE_COLUMNS,
        models={"ranges": "mql.families.ranges.model:RangeModel"},
        form=FormDefaults("ranges", "Ranges", _form, ("OF", "MARGIN")),
    ),
)
