"""A stored tree."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from mql.data.rows import Rows
from mql.families.trees.charts import TreeChartData
from mql.families.trees.predictor import TreePredictor
from mql.families.trees.wording import tree_scene
from mql.mining.supervised.model import PredictiveModel
from mql.mining.supervised.schema import Schema


class TreeModel(PredictiveModel):
    def restore(self, method: str, schema: Schema, part: Callable[[str], Rows]) -> TreePredictor:
        self._tree = TreePredictor.restore(schema, part)
        return self._tree

    @cached_property
    def chart_data(self) -> TreeChartData:
        # Which columns had NULLs is not stored, but the leaves' conditions speak of just those.
        conditions = self._part("rows").table["condition"]
        tests = (f"{attribute.sql} IS NULL" for attribute in self._schema.attributes)
        has_missing = np.array([bool(pc.any(pc.match_substring(conditions, test)).as_py()) for test in tests])
        return tree_scene(self._tree, self.target_name, has_missing)
