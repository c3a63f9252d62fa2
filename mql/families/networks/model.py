"""A network as a model: EVALUATE, its check, and its text in BIF."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, Column
from mql.data.untrusted_sql import check_expressions
from mql.errors import Error
from mql.families.networks.charts import NetworkChartData
from mql.families.networks.classifier import NetworkClassifier
from mql.families.networks.inputs import WIDE, recall_input
from mql.families.networks.stored import VARIABLE_COLUMNS, StoredNetwork, network_chart_data
from mql.families.networks.variables import NUMBER, RANGE, TEXT
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.kernels.networks.model import MOST_PARENTS, MOST_VARIABLES, cycle_in, edges_of
from mql.mining.checking import are_distinct, are_shares, require, require_columns
from mql.mining.models import BoundModel
from mql.syntax.bif import can_hold, spelt
from mql.syntax.tree import Command, Sql
from mql.wording import listing

_EVALUATION = [Column("count", BIGINT), Column("log_likelihood", DOUBLE), Column("bic", DOUBLE)]


class NetworkModel:
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None:
        self.stored, self._part, self._context = StoredNetwork.read(part), part, context

    def check(self) -> None:
        variables, (parents, tables), undirected, (shape, select_list) = self.stored
        require(shape in ("long", "list", WIDE) and isinstance(select_list, str), "the settings")
        if select_list or shape == WIDE:
            check_expressions([select_list], len(variables) if shape == WIDE else None)
        require_columns(rows := self._part("variables"), VARIABLE_COLUMNS, "the variables", may_be_null=["labels"])
        require(0 < len(variables) <= MOST_VARIABLES and are_distinct(rows.table["name"]), "the variables")
        for (_, values, kind, numbers), family, table in zip(variables, parents, tables, strict=True):
            named = len(values) - (values[-1] is None)
            require(None not in values[:-1] and len(set(values)) == len(values), "the values")
            require(kind in (TEXT, NUMBER, RANGE) and len(numbers) == (0 if kind == TEXT else named), "the values")
            require(all(a < b for a, b in pairwise(numbers)) and (named or kind != RANGE), "the values")
            require(shape == WIDE or list(values) == ["false", "true"], "the values")
            require(len(set(family)) == len(family) <= MOST_PARENTS and min(family, default=0) >= 0, "the parents")
            require(are_shares(table) and np.allclose(table.sum(axis=-1), 1), "the probabilities")
        require(not cycle_in(parents) and set(undirected) <= set(edges_of(parents)), "the edges")

    def bif(self) -> str:
        """Each row of a table is named by its parents' values, which every reader of BIF understands."""
        variables, (parents, tables) = self.stored.variables, self.stored.network
        for name, values, *_ in variables:
            texts = ["NULL" if value is None else value for value in values]
            if not all(map(can_hold, [name, *texts])) or len(set(texts)) < len(texts):
                message = f"BIF cannot hold the name or the values of {name}"
                raise Error(message, "it has no way to write a double quote or a line break; write .json instead")
        if lost := [one.name for one in variables if one.kind == RANGE or None in one.values]:
            self._context.note(f"BIF keeps ranges and NULL only as text, in {listing(lost)}; .json keeps all")
        names = [spelt(variable.name) for variable in variables]
        states = [[spelt("NULL" if value is None else value) for value in one.values] for one in variables]
        lines = ["network unknown {", "}"]
        for name, own in zip(names, states, strict=True):
            lines += [f"variable {name} {{", f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};", "}"]
        for name, family, table in zip(names, parents, tables, strict=True):
            given = f" | {', '.join(names[parent] for parent in family)}" if family else ""
            lines.append(f"probability ( {name}{given} ) {{")
            conditions = product(*(states[parent] for parent in family))
            for condition, row in zip(conditions, table.reshape(-1, table.shape[-1]).tolist(), strict=True):
                opening = f"({', '.join(condition)})" if family else "table"
                lines.append(f"  {opening} {', '.join(map(repr, row))};")
            lines.append("}")
        return "\n".join([*lines, ""])

    @property
    def chart_data(self) -> NetworkChartData:
        stored = self.stored
        return network_chart_data(stored.variables, stored.network.parents, partial(set, stored.undirected))

    def predict(self, source: Source, command: Command, options: Options) -> BoundModel:
        hint = "name a variable, as in USING model PREDICTING y, or ask with INFER y GIVEN x = 'value' USING model"
        raise Error("a network has no one column to predict", hint)

    def predicting(self, variable: Sql, source: Source) -> NetworkClassifier:
        return NetworkClassifier(self.stored, variable, source, self._context)

    def evaluate(self, source: Source, command: Command) -> BoundModel:
        stored, columns = self.stored, with_partition_keys(source, _EVALUATION)
        cases = recall_input(command, source, stored.settings, stored.names)

        def run() -> Rows:
            partitions, runs = cases.recognise(stored.variables)
            if not (
                found := [(np.diff(bounds), stored.network.log_likelihoods(codes, bounds)) for codes, bounds in runs]
            ):
                return self._context.database.no_rows(columns)
            counts, likelihoods = map(np.concatenate, zip(*found, strict=True))
            # The last digit of numpy's logarithm differs from one processor to another.
            distinct, places = np.unique(np.maximum(counts, 1), return_inverse=True)
            logarithms = np.array(list(map(math.log, distinct.tolist())))[places]
            bics = likelihoods - logarithms / 2 * stored.network.free_parameters
            scores = (from_numpy(score, counts > 0) for score in (likelihoods, bics))
            return Rows.of(columns, [*partitions.lead([1] * len(counts)), from_numpy(counts), *scores])

        return BoundModel(columns, run)
