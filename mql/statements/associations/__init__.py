"""MINE ITEMSETS and MINE RULES."""

from mql.plan.baskets import BINS
from mql.plan.declaration import Declaration
from mql.plan.options import AMOUNT, POSITIVE_SHARE, SHARE, Option
from mql.statements.associations.itemsets import MineItemsets
from mql.statements.associations.rules import MineRules

_SUPPORT = Option("SUPPORT", AMOUNT, "the share or number of baskets that must hold a pattern")
_CONFIDENCE = Option("CONFIDENCE", SHARE, "the share of the baskets with the left side that must hold the right", 0.0)
_SIGNIFICANCE = Option("SIGNIFICANCE", POSITIVE_SHARE, "the chance to allow that any rule is kept by luck")

DECLARATIONS = [
    Declaration("mine_itemsets", MineItemsets, [_SUPPORT, BINS]),
    Declaration("mine_rules", MineRules, [_SUPPORT, _CONFIDENCE, _SIGNIFICANCE, BINS]),
]
