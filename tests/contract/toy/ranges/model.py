"""Stored ranges, which tell whether new rows lie within them."""

from collections.abc import Callable

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_texts
from mql.data.rows import Rows
from mql.data.types import BOOLEAN, VARCHAR, Column
from mql.data.untrusted_sql import check_expressions
from mql.errors import Error
from mql.inputs.features import Features
from mql.inputs.source import Source
from mql.mining.checking import require
from mql.mining.models import BoundModel, refuse_regrouping, streamed
from mql.syntax.tree import Command


def model_parts(features: Features) -> dict[str, Rows]:
    """The tables to store besides the result, which is always kept as the part `rows`."""
    return {"settings": Rows.of([Column("select_list", VARCHAR)], [from_texts([features.select_list()])])}


class RangeModel:
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None:
        ((self._select_list,),) = part("settings").tuples()
        self._ranges = {name: (low, high) for name, low, high, _ in part("rows").tuples()}

    def check(self) -> None:
        """LOAD MODEL calls this, since all that `predict` puts into SQL may have come from a file."""
        check_expressions([self._select_list], len(self._ranges))
        require([isinstance(name, str) for name in self._ranges], "the names")
        require([isinstance(bound, float) for bounds in self._ranges.values() for bound in bounds], "the ranges")

    def predict(self, source: Source, command: Command, options: Options) -> BoundModel:
        refuse_regrouping(command, "a model of ranges")
        features = Features.recall(source, self._select_list, list(self._ranges))
        tests = [
            f"{field.alias} BETWEEN '{low}'::DOUBLE AND '{high}'::DOUBLE"
            for field, (low, high) in zip(features.fields, self._ranges.values(), strict=True)
        ]
        is_inside = " AND ".join(tests) or "true"
        return streamed(features, [Column("inside", BOOLEAN)], lambda: is_inside, lambda answer: [answer])

    def evaluate(self, source: Source, command: Command) -> BoundModel:
        raise Error("a model of ranges has no score", "count the rows that PREDICT finds inside")
