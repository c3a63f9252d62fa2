"""MINE ITEMSETS, MINE RULES, FIND BASKETS and FIND CONFOUNDERS."""

from mql.binder.forms import FormDefaults, FormValues, Roles
from mql.binder.options import BINS, POSITIVE_SHARE, SAMPLE_OPTIONS, Option
from mql.binder.spec import HIERARCHY, ROWS, VARIES, StatementSpec
from mql.data.types import DOUBLE, Column
from mql.mining.patterns.spec import (
    CONFIDENCE,
    FREQUENCY_COLUMNS,
    INTEREST_MEASURES,
    LAST_CLAUSES,
    MEASURES,
    PATTERN_OPTIONS,
    RULE_COLUMNS,
)

ITEMSET_COLUMNS = (Column("items", VARIES), *FREQUENCY_COLUMNS)
FURTHER_MEASURES = (*INTEREST_MEASURES, Column("improvement", DOUBLE))
CONFOUNDER_COLUMNS = (Column("item", VARIES), *(Column(name, DOUBLE) for name in ("lift", "adjusted_lift", "p_value")))

_BASKETS = (*ROWS, "[GROUP BY columns]")
_BASKET_OPTIONS = (BINS, *SAMPLE_OPTIONS)
_SIGNIFICANCE = Option("SIGNIFICANCE", POSITIVE_SHARE, "the chance to allow that any rule is kept by luck")


def _rules_form(roles: Roles) -> FormValues:
    """Without SUPPORT, LIMIT gives the commonest rules, so no threshold has to be guessed."""
    values: FormValues = {"CONFIDENCE": "20%", "HAVING": "len(rhs) = 1 AND lift > 1", "LIMIT": "100"}
    if roles.lists:
        return values | {"OF": roles.lists[0]}
    if key := roles.basket():
        return values | {"OF": roles.item(key), "GROUP BY": key}
    return values | {"OF": roles.traits_to_name(), "VARIANT": "NONREDUNDANT", "CONFIDENCE": "60%"}


SPECS = (
    StatementSpec(
        "mine_itemsets",
        "sets of items that often share a basket",
        ["MINE [CLOSED | MAXIMAL] ITEMSETS", *_BASKETS, "[MEASURE expression]", *LAST_CLAUSES],
        "MINE ITEMSETS FROM purchases GROUP BY transid WITH SUPPORT 70%;",
        "mql.families.associations.itemsets:MineItemsets",
        options=[*PATTERN_OPTIONS, *_BASKET_OPTIONS],
        methods=["APRIORI", HIERARCHY],
        columns=ITEMSET_COLUMNS,
        pattern_columns=["items"],
        more_examples=[
            "MINE CLOSED ITEMSETS FROM purchases GROUP BY transid USING HIERARCHY categories LIMIT 3;",
            "MINE MAXIMAL ITEMSETS FROM purchases GROUP BY transid USING APRIORI WITH SUPPORT 50%;",
        ],
    ),
    StatementSpec(
        "mine_rules",
        "which items come with which others",
        ["MINE [DISTINCT] [PRODUCTIVE | NONREDUNDANT] RULES", *_BASKETS, "[MEASURE expression]", *LAST_CLAUSES],
        "MINE RULES FROM purchases GROUP BY transid WITH SUPPORT 70% CONFIDENCE 70%;",
        "mql.families.associations.rules:MineRules",
        options=[*PATTERN_OPTIONS, *_BASKET_OPTIONS, CONFIDENCE, _SIGNIFICANCE, MEASURES],
        methods=["APRIORI", HIERARCHY],
        columns=RULE_COLUMNS,
        optional_columns=FURTHER_MEASURES,
        models={"rules": "mql.families.associations.model:RuleModel"},
        form=FormDefaults("rules", "Rules", _rules_form, ("OF", "GROUP BY", "SUPPORT")),
        pattern_columns=["lhs", "rhs"],
        more_examples=[
            "MINE NONREDUNDANT RULES FROM purchases GROUP BY transid WITH SUPPORT 0.5 HAVING rhs = ['ink'];",
            "MINE DISTINCT PRODUCTIVE RULES FROM lawn WITH MEASURES ORDER BY leverage DESC LIMIT 5;",
            "MINE RULES FROM lawn WITH SUPPORT 0.3 SIGNIFICANCE 0.05;",
            "MINE RULES FROM purchases GROUP BY transid USING APRIORI, HIERARCHY categories WITH SUPPORT 70%;",
        ],
    ),
    StatementSpec(
        "find_baskets",
        "the baskets that hold an itemset",
        ["FIND BASKETS", "MATCHING list", *_BASKETS, *LAST_CLAUSES],
        "FIND BASKETS MATCHING ['pen', 'ink'] FROM purchases GROUP BY transid;",
        "mql.families.associations.itemsets:FindBaskets",
        options=_BASKET_OPTIONS,
        methods=[HIERARCHY],
        more_examples=[
            "FIND BASKETS MATCHING ['pen', 'ink'] FROM purchases GROUP BY transid USING HIERARCHY categories;"
        ],
    ),
    StatementSpec(
        "find_confounders",
        "whether a third item explains a rule",
        ["FIND CONFOUNDERS", "FOR list => list", *_BASKETS, *LAST_CLAUSES],
        "FIND CONFOUNDERS FOR ['ink'] => ['juice'] FROM purchases GROUP BY transid;",
        "mql.families.associations.confounders:FindConfounders",
        options=_BASKET_OPTIONS,
        methods=[HIERARCHY],
        more_examples=[
            "FIND CONFOUNDERS FOR ['ink'] => ['juice'] FROM purchases GROUP BY transid USING HIERARCHY categories;"
        ],
        columns=CONFOUNDER_COLUMNS,
    ),
)
