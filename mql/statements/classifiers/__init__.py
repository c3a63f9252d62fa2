"""MINE MODEL: naive Bayes, nearest neighbours and a neural network, learnt by scikit-learn and kept as arrays."""

from collections.abc import Callable
from decimal import Decimal

from mql.data.rows import Rows
from mql.errors import Error
from mql.plan.context import Context, Operator
from mql.plan.declaration import Declaration
from mql.plan.options import Form, Option, Options, Values, whole
from mql.plan.prediction.model import PredictiveModel
from mql.plan.prediction.schema import Schema
from mql.plan.prediction.scores import Predictor
from mql.plan.sampling import SAMPLE_OPTIONS
from mql.plan.source import read_method
from mql.statements.classifiers.bayes import MineNaiveBayes, NaiveBayes
from mql.statements.classifiers.neighbours import MineNeighbours, Neighbours
from mql.statements.classifiers.neural import MineNeuralNetwork, NeuralNetwork
from mql.syntax.tree import Command

_MOST_UNITS = 10_000


def _read_layers(values: Values) -> tuple[int, ...] | None:
    value = values.take()
    sizes = value if isinstance(value, list | tuple) else [value]
    fit = all(isinstance(size, Decimal | int) and 1 <= size <= _MOST_UNITS and size == int(size) for size in sizes)
    return tuple(map(int, sizes)) if fit else None


def _mine_model(command: Command, options: Options, context: Context) -> Operator:
    miners = (MineNaiveBayes, MineNeighbours, MineNeuralNetwork)
    names = [miner.method.upper() for miner in miners]
    method = read_method(command, names)
    if method is None:
        raise Error("MINE MODEL needs a method", f"add USING {', '.join(names[:-1])} or {names[-1]}")
    for option, owner in (("K", "NEAREST NEIGHBORS"), ("LAYERS", "NEURAL NETWORK")):
        if option in options.spans and method != owner:
            raise Error(f"{option} applies only to {owner}", "leave it out", options.spans[option])
    return miners[names.index(method)](command, options, context)


class _Model(PredictiveModel):
    def restore(self, method: str, schema: Schema, part: Callable[[str], Rows]) -> Predictor:
        if method == MineNaiveBayes.method:
            return NaiveBayes.restore(schema, part)
        return (Neighbours if method == MineNeighbours.method else NeuralNetwork).restore(schema, part)


_OPTIONS = [
    Option("K", whole(1), "the number of neighbours", 5),
    Option(
        "LAYERS",
        Form(_read_layers, f"{{}} [100] or {{}} [64, 32], each up to {_MOST_UNITS:,}", "list"),
        "the hidden layers' sizes",
        (100,),
    ),
    *SAMPLE_OPTIONS,
]

DECLARATIONS = [Declaration("mine_model", _mine_model, _OPTIONS)]
MODEL = _Model
