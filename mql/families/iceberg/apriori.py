"""A priori pruning: a row is of no use if one of its keys has a value that misses the bound even by itself."""

from collections.abc import Sequence

from mql.data.query import PRIVATE, Query
from mql.data.rows import Rows
from mql.families.iceberg.bounds import Bound
from mql.families.iceberg.plain import PlainSelect

_VALUE = f"{PRIVATE}value"
_BYTES_A_VALUE = 128


class Apriori:
    """The keys must be in every grouping set, so that each group keeps all of its rows or none."""

    def __init__(self, plain: PlainSelect, keys: Sequence[Query], bound: Bound) -> None:
        self._plain, self._keys, self._bound = plain, keys, bound

    def explain(self) -> None:
        step = self._plain.context.step
        self._steps = [step("a priori", f"the qualifying values of {key.text}") for key in self._keys]
        self._last_step = step(
            "group", "the plain SELECT, over the rows that have those values", method="the plain SELECT"
        )

    def run(self) -> Rows:
        context, conditions = self._plain.context, list[Query]()
        for key, step in zip(self._keys, self._steps, strict=True):
            with step.timed():
                rows = self._plain.rows(Query(key, f" AS {_VALUE}"), conditions)
                values = context.workspace.table(rows, " GROUP BY 1 HAVING ", self._bound.condition)
                ((step.rows,),) = context.database.fetch(f"SELECT count(*) FROM {values}")
            if step.rows * _BYTES_A_VALUE > context.job.capacity:  # The join would crowd out the grouping.
                step.detail += ", which are too many to prune by"
                continue
            # IN cannot find a NULL, so those rows all stay.
            among = f" IN (FROM {values} WHERE {_VALUE} IS NOT NULL)"
            conditions.append(Query("((", key, ") IS NULL OR ((", key, f"){among}) IS NOT FALSE)"))
        with self._last_step.timed():
            result = context.database.run(self._plain.query(conditions))
        self._last_step.rows = len(result)
        return result
