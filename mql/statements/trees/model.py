"""A stored tree."""

from collections.abc import Callable

from mql.data.rows import Rows
from mql.plan.prediction.model import PredictiveModel
from mql.plan.prediction.schema import Schema
from mql.statements.trees.predictor import TreePredictor


class TreeModel(PredictiveModel):
    def restore(self, method: str, schema: Schema, part: Callable[[str], Rows]) -> TreePredictor:
        return TreePredictor.restore(schema, part)
