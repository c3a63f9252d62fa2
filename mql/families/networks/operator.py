"""MINE NETWORK, with what REQUIRE, FORBID and EDGES say of the structure."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import from_numpy
from mql.data.rows import Rows
from mql.errors import Error
from mql.families.networks.charts import NetworkChartData
from mql.families.networks.inputs import Observed, choose_input
from mql.families.networks.model import BYTES_PER_CELL, METHOD, StoredNetwork, edge_ends, network_chart_data
from mql.families.networks.spec import EDGE_COLUMNS
from mql.families.networks.variables import check_acyclic, place_of
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.kernels.networks.model import (
    MOST_EXACT,
    MOST_PARENTS,
    Arc,
    Knowledge,
    Network,
    Structure,
    edges_of,
    structure_of,
    unoriented,
)
from mql.mining.models import Fitted
from mql.syntax.tree import Command

_SMALLER = "give the variables fewer parents or fewer values"


class _Learnt(NamedTuple):
    observed: Observed
    knowledge: Knowledge
    parents: Structure
    result: list[pa.Array]


class MineNetwork:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._options, self._context = options, context
        check_options(options)
        self._source = Source.of(command, options, context)
        self._input = choose_input(command, options, self._source)
        self.columns = with_partition_keys(self._source, EDGE_COLUMNS)
        self._result_clauses = ResultClauses(command, context, self.columns)

        self.chart_data: NetworkChartData | None = None
        self._is_fixed = "EDGES" in options.spans
        search = f"MAXPARENTS {options['MAXPARENTS']}; exact up to {MOST_EXACT} variables, else local search"
        score = f"SCORE {options['SCORE']}"
        self._step = context.step("network", f"{score} {'EDGES' if self._is_fixed else search}", method=score)
        self._result_clauses.explain()

    def run(self) -> Rows:
        return self._mine()[0]

    def fit(self) -> Fitted:
        settings = self._input.settings()
        result, (((variables, cases), knowledge, parents, _),) = self._mine()
        if not cases.codes.size:
            raise Error("there is nothing to learn from", "check FROM and WHERE")
        cells = sum(cases.cells([*family, child]) for child, family in enumerate(parents))
        self._context.job.check_memory(BYTES_PER_CELL * cells, _SMALLER)
        network, undirected = Network.estimate(parents, cases), unoriented(parents, knowledge)
        return Fitted(METHOD, result, StoredNetwork(variables, network, undirected, settings).parts())

    def _mine(self) -> tuple[Rows, list[_Learnt]]:
        with self._step.timed():
            partitions, parts = self._input.discover()
            names = list(dict.fromkeys(variable.name for part in parts for variable in part.variables))
            knowledge = read_knowledge(self._options, names) if names else Knowledge(0)

            def learn(part: Observed) -> _Learnt:
                return self._learn(part, narrowed(knowledge, names, [variable.name for variable in part.variables]))

            learnt = self._context.job.each("learning networks", learn, parts)
            rows = partitions.gather(self._source, self.columns, [one.result for one in learnt])
        self._step.rows = len(rows)
        if not self._source.partition.columns:
            ((observed, known, parents, _),) = learnt
            self.chart_data = network_chart_data(observed.variables, parents, partial(unoriented, parents, known))
        if not self._is_fixed and any(len(part.variables) > MOST_EXACT for part in parts):
            self._context.note(f"with over {MOST_EXACT} variables the search is local, so a better network may exist")
        if not (self._is_fixed or len(rows)):
            self._context.note(
                "no edge improves the score" if any(p.cases.rows for p in parts) else "there are no rows"
            )
        return self._result_clauses.apply(rows), learnt

    def _learn(self, observed: Observed, knowledge: Knowledge) -> _Learnt:
        from mql.kernels.networks.scores import Scorer
        from mql.kernels.networks.search import best_structure

        variables, cases = observed
        scorer = Scorer(self._context.job, cases, self._options["SCORE"])
        if not cases.codes.size:
            parents = structure_of([], len(variables))
        elif self._is_fixed:
            parents = structure_of(knowledge.required, len(variables))
        else:
            parents = best_structure(scorer, knowledge, self._options["SEED"])
        edges = edges_of(parents)
        strengths = np.subtract(
            scorer.scores((child, parents[child]) for _, child in edges),
            scorer.scores((child, tuple(v for v in parents[child] if v != parent)) for parent, child in edges),
        )
        order = np.argsort(-strengths, kind="stable")
        ends = edge_ends(variables, [edges[at] for at in order])
        return _Learnt(observed, knowledge, parents, [*ends, from_numpy(strengths[order])])


def check_options(options: Options) -> None:
    for name in ("REQUIRE", "FORBID", "MAXPARENTS"):
        if name in options.spans and "EDGES" in options.spans:
            hint = "leave it out, or write REQUIRE for EDGES to learn further edges"
            raise Error(f"EDGES fixes the structure, so {name} has nothing to do", hint, options.spans[name])


def read_knowledge(options: Options, names: Sequence[str]) -> Knowledge:
    def edges(option: str) -> frozenset[Arc]:
        return frozenset(
            (place_of(parent, names, options.spans[option]), place_of(child, names, options.spans[option]))
            for parent, child in options[option]
        )

    option, most = ("EDGES", MOST_PARENTS) if "EDGES" in options.spans else ("REQUIRE", options["MAXPARENTS"])
    required, forbidden, span = edges(option), edges("FORBID"), options.spans.get(option)
    for parent, child in sorted(required & forbidden):
        raise Error(f"{names[parent]} -> {names[child]} is both required and forbidden", "keep one", span)
    parents = structure_of(required, len(names))
    check_acyclic(parents, names, span)
    for name, family in zip(names, parents, strict=True):
        if len(family) > most:
            hint = "give it fewer" if len(family) > MOST_PARENTS else f"add MAXPARENTS {len(family)}"
            raise Error(f"{option} gives {name} more parents than the {most} that it may have", hint, span)
    return Knowledge(most, required, forbidden)


def narrowed(knowledge: Knowledge, names: Sequence[str], present: Sequence[str]) -> Knowledge:
    """The knowledge in a partition, whose baskets may lack some of the items."""
    places = {names.index(name): at for at, name in enumerate(present)}
    required, forbidden = (
        frozenset((places[parent], places[child]) for parent, child in edges if parent in places and child in places)
        for edges in (knowledge.required, knowledge.forbidden)
    )
    return Knowledge(knowledge.most_parents, required, forbidden)
