"""MINE RULES PREDICTING: classification and regression rules, and the models that they make."""

from mql.plan.declaration import Declaration
from mql.plan.options import AMOUNT, DISTANCE, SHARE, Option, whole
from mql.plan.sampling import SAMPLE_OPTIONS
from mql.statements.prediction_rules.mine import MinePredictionRules
from mql.statements.prediction_rules.rule_list import RuleListModel

_OPTIONS = [
    Option("SUPPORT", AMOUNT, "the share or number of rows that a rule must get right"),
    Option("CONFIDENCE", SHARE, "the share of a rule's rows that must have its class", 0.5),
    Option("RMSE", DISTANCE, "the largest root mean square error of a rule that predicts a number"),
    Option("DEPTH", whole(1, 20), "the most tests in a rule", 5),
    Option("BEAM", whole(1, 1000), "the unfinished rules that the search follows at once", 5),
    *SAMPLE_OPTIONS,
]

DECLARATIONS = [Declaration("mine_rules", MinePredictionRules, _OPTIONS)]
MODEL = RuleListModel
