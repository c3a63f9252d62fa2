"""Itemsets and association rules: mining them, going back to the baskets, and using rules as a model."""

from mql.plan.baskets.input import BASKET_OPTIONS
from mql.plan.declaration import Declaration
from mql.plan.options import POSITIVE_SHARE, Option
from mql.plan.patterns.miner import CONFIDENCE, PATTERN_OPTIONS
from mql.statements.associations.confounders import FindConfounders
from mql.statements.associations.itemsets import FindBaskets, MineItemsets
from mql.statements.associations.model import RuleModel
from mql.statements.associations.rules import MineRules

_SIGNIFICANCE = Option("SIGNIFICANCE", POSITIVE_SHARE, "the chance to allow that any rule is kept by luck")

DECLARATIONS = [
    Declaration("mine_itemsets", MineItemsets, PATTERN_OPTIONS),
    Declaration("mine_rules", MineRules, [*PATTERN_OPTIONS, CONFIDENCE, _SIGNIFICANCE]),
    Declaration("find_baskets", FindBaskets, BASKET_OPTIONS),
    Declaration("find_confounders", FindConfounders, BASKET_OPTIONS),
]
MODEL = RuleModel
