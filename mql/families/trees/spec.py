"""MINE TREE."""

from mql.binder.forms import FormDefaults, FormValues, Question, Roles
from mql.binder.options import SAMPLE_OPTIONS, Option, choice, whole
from mql.binder.spec import OPTIONS, RESULT_CLAUSES, StatementSpec
from mql.data.types import VARCHAR, Column
from mql.mining.supervised.spec import CONDITION_COLUMNS, LABELLED_ROWS, REFUSED_GROUPING

# A last column, with LEAVES LINEAR.
FORMULA = Column("formula", VARCHAR)

_OPTIONS = (
    Option("CRITERION", choice("GINI", "ENTROPY"), "the impurity of classes that a split lowers", "GINI"),
    Option("DEPTH", whole(0), "the most splits on the way to a leaf"),
    Option("MINLEAF", whole(1), "the fewest rows in a leaf; by default 1, or more for a long tail or a rare class"),
    Option("LEAVES", choice("CONSTANT", "LINEAR"), "whether a regression leaf holds a mean or a formula", "CONSTANT"),
    Option("PRUNE", choice("AUTO", "NONE"), "whether splits that fail on rows held out are removed", "AUTO"),
    *SAMPLE_OPTIONS,
)


def _form(roles: Roles) -> FormValues:
    return {"PREDICTING": roles.target(), "DEPTH": "3"}


SPECS = (
    StatementSpec(
        "mine_tree",
        "a decision tree for a class or a number",
        ["MINE TREE", *LABELLED_ROWS, OPTIONS, *RESULT_CLAUSES],
        "MINE TREE PREDICTING highrisk FROM insurance;",
        "mql.families.trees.operator:MineTree",
        options=_OPTIONS,
        columns=CONDITION_COLUMNS,
        refused=REFUSED_GROUPING,
        models={"tree": "mql.families.trees.model:TreeModel"},
        form=FormDefaults("tree", "Tree", _form, ("OF", "MINLEAF", "EVALUATE"), Question.PREDICTS),
        more_examples=["MINE TREE PREDICTING salary FROM customers WITH LEAVES LINEAR;"],
    ),
)
