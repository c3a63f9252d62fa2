"""MINE NETWORK, LOAD NETWORK and INFER."""

from mql.kernels.networks.model import MOST_PARENTS
from mql.plan.baskets.input import BASKET_OPTIONS
from mql.plan.declaration import Declaration
from mql.plan.loading import FILE_OPTIONS
from mql.plan.options import Option, choice, whole
from mql.statements.networks.infer import Infer
from mql.statements.networks.knowledge import PAIRS
from mql.statements.networks.load import load_network
from mql.statements.networks.mine import MineNetwork
from mql.statements.networks.model import NetworkModel

_OPTIONS = [
    Option("SCORE", choice("BIC", "BDEU"), "what makes one structure better than another", "BIC"),
    Option("MAXPARENTS", whole(0, MOST_PARENTS), "the most parents that a variable may have", 3),
    Option("REQUIRE", PAIRS, "edges that the network must have", ()),
    Option("FORBID", PAIRS, "edges that it must not have", ()),
    Option("EDGES", PAIRS, "all its edges, so that only the probabilities are learnt", ()),
    *BASKET_OPTIONS,
]

DECLARATIONS = [
    Declaration("mine_network", MineNetwork, _OPTIONS),
    Declaration("load_network", load_network, FILE_OPTIONS),
    Declaration("infer", Infer),
]
MODEL = NetworkModel
