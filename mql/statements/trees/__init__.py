"""MINE TREE, and the models that it makes."""

from mql.plan.declaration import Declaration
from mql.plan.options import Option, choice, whole
from mql.plan.sampling import SAMPLE_OPTIONS
from mql.statements.trees.mine import MineTree
from mql.statements.trees.model import TreeModel

_OPTIONS = [
    Option("CRITERION", choice("GINI", "ENTROPY"), "the impurity of classes that a split lowers", "GINI"),
    Option("DEPTH", whole(0), "the most splits on the way to a leaf"),
    Option("MINLEAF", whole(1), "the fewest rows in a leaf", 1),
    Option("LEAVES", choice("CONSTANT", "LINEAR"), "whether a regression leaf holds a mean or a formula", "CONSTANT"),
    Option("PRUNE", choice("AUTO", "NONE"), "whether splits that fail on rows held out are removed", "AUTO"),
    *SAMPLE_OPTIONS,
]

DECLARATIONS = [Declaration("mine_tree", MineTree, _OPTIONS)]
MODEL = TreeModel
