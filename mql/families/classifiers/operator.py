"""MINE MODEL's operator and its stored model, for each of its methods."""

from collections.abc import Callable

from mql.binder.context import Context
from mql.binder.operator import Operator
from mql.binder.options import Options
from mql.data.rows import Rows
from mql.errors import Error
from mql.families.classifiers.bayes import MineNaiveBayes, NaiveBayes
from mql.families.classifiers.neighbours import MineNeighbours, Neighbours
from mql.families.classifiers.neural import MineNeuralNetwork, NeuralNetwork
from mql.mining.supervised.model import PredictiveModel
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.scores import Predictor
from mql.syntax.tree import Command


def mine_model(command: Command, options: Options, context: Context) -> Operator:
    for option, owner in (("K", "NEAREST NEIGHBORS"), ("LAYERS", "NEURAL NETWORK")):
        if option in options.spans and options.method != owner:
            raise Error(f"{option} applies only to {owner}", "leave it out", options.spans[option])
    miners = (MineNaiveBayes, MineNeighbours, MineNeuralNetwork)
    return next(miner for miner in miners if miner.method.upper() == options.method)(command, options, context)


class ClassifierModel(PredictiveModel):
    def restore(self, method: str, schema: Schema, part: Callable[[str], Rows]) -> Predictor:
        if method == MineNaiveBayes.method:
            return NaiveBayes.restore(schema, part)
        return (Neighbours if method == MineNeighbours.method else NeuralNetwork).restore(schema, part)
