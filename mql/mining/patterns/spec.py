"""What the specs of itemsets, sequences and rules share."""

from mql.binder.options import AMOUNT, FLAG, SHARE, Option
from mql.binder.spec import OPTIONS, PARTITIONS, RESULT_CLAUSES, VARIES
from mql.data.types import BIGINT, DOUBLE, Column

LAST_CLAUSES = (PARTITIONS, "[USING method]", OPTIONS, *RESULT_CLAUSES)

PATTERN_OPTIONS = (
    Option("SUPPORT", AMOUNT, "the share or number of groups that must hold a pattern", is_minimum=True),
    Option("COMPARE", FLAG, "list for every partition each pattern that qualifies in any", False),
)
CONFIDENCE = Option(
    "CONFIDENCE", SHARE, "the share of the groups with the left side that must hold the right", 0.0, is_minimum=True
)
MEASURES = Option("MEASURES", FLAG, "add all the further measures of a rule as columns", False)

FREQUENCY_COLUMNS = (Column("count", BIGINT), Column("support", DOUBLE))
RULE_MEASURES = (
    *FREQUENCY_COLUMNS,
    *(Column(name, DOUBLE) for name in ("confidence", "lift", "leverage", "conviction")),
    Column("lhs_count", BIGINT),
    Column("rhs_count", BIGINT),
)
RULE_COLUMNS = (Column("lhs", VARIES), Column("rhs", VARIES), *RULE_MEASURES)
# Further measures, which follow from a rule's counts.
INTEREST_MEASURES = tuple(
    Column(name, DOUBLE)
    for name in (
        *("jaccard", "cosine", "kulczynski", "imbalance", "certainty"),
        *("odds_ratio", "relative_risk", "phi", "chi_squared", "zhang", "p_value"),
    )
)
