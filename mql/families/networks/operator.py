"""MINE NETWORK, with what REQUIRE, FORBID and EDGES say of the structure."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import chain, permutations
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import from_numpy, from_texts
from mql.data.rows import Rows
from mql.errors import Error
from mql.families.networks.charts import NetworkChartData
from mql.families.networks.inputs import FEW_ROWS, ROWS_TOGETHER, Observed, choose_input
from mql.families.networks.spec import EDGE_COLUMNS
from mql.families.networks.stored import BYTES_PER_CELL, METHOD, StoredNetwork, network_chart_data
from mql.families.networks.variables import check_acyclic, place_of
from mql.inputs.partitions import Partitions, with_partition_keys
from mql.inputs.source import Source
from mql.kernels.job import Array
from mql.kernels.networks.model import (
    MOST_EXACT,
    MOST_PARENTS,
    Arc,
    Cases,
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


class _Edges(NamedTuple):
    """Of some partitions. A variable is its place among the names of all."""

    partitions: Array
    parents: Array
    children: Array
    strengths: Array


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
        result, (((variables, cases), knowledge, parents),) = self._mine()
        if not cases.codes.size:
            raise Error("there is nothing to learn from", "check FROM and WHERE")
        cells = sum(cases.cells([*family, child]) for child, family in enumerate(parents))
        self._context.job.check_memory(BYTES_PER_CELL * cells, _SMALLER)
        network, undirected = Network.estimate(parents, cases), unoriented(parents, knowledge)
        return Fitted(METHOD, result, StoredNetwork(variables, network, undirected, settings).parts())

    def _mine(self) -> tuple[Rows, list[_Learnt]]:
        """The result, and what was learnt of each partition that was searched alone."""
        with self._step.timed():
            partitions, parts = self._input.discover()
            present = [tuple(map(attrgetter("name"), part.variables)) for part in parts]
            names = list(dict.fromkeys(chain.from_iterable(dict.fromkeys(present))))
            knowledge = read_knowledge(self._options, names) if names else Knowledge(0)

            place_of_name = {name: at for at, name in enumerate(names)}
            places = cache(lambda own: np.array([place_of_name[name] for name in own], np.int64))
            known_in = cache(partial(narrowed, knowledge, place_of_name))

            def learn(number: int) -> tuple[_Learnt, _Edges]:
                known = known_in(present[number])
                parents, strengths = self._learn(parts[number], known)
                ends = places(present[number])[np.array(edges_of(parents), np.int64).reshape(-1, 2).T]
                edges = _Edges(np.full(len(strengths), number), ends[0], ends[1], strengths)
                return _Learnt(parts[number], known, parents), edges

            def learn_together(numbers: list[int]) -> _Edges:
                known, own = known_in(present[numbers[0]]), np.array([places(present[at]) for at in numbers])
                owners, parents, children, strengths = self._learn_together([parts[at].cases for at in numbers], known)
                return _Edges(np.array(numbers)[owners], own[owners, parents], own[owners, children], strengths)

            is_partitioned = self._source.partition.columns
            alone, together = _tasks(parts, list(map(known_in, present))) if is_partitioned else ([0], [])
            job = self._context.job
            found = job.each("learning networks", learn, alone)
            edges = job.map("learning networks", learn_together, together) if together else []
            rows = self._result(partitions, names, edges + [own for _, own in found])
        learnt = [one for one, _ in found]
        self._step.rows = len(rows)
        if not self._source.partition.columns:
            ((observed, known, parents),) = learnt
            self.chart_data = network_chart_data(observed.variables, parents, partial(unoriented, parents, known))
        if not self._is_fixed and any(len(part.variables) > MOST_EXACT for part in parts):
            self._context.note(f"with over {MOST_EXACT} variables the search is local, so a better network may exist")
        if not (self._is_fixed or len(rows)):
            self._context.note(
                "no edge improves the score" if any(p.cases.rows for p in parts) else "there are no rows"
            )
        return self._result_clauses.apply(rows), learnt

    def _learn(self, observed: Observed, knowledge: Knowledge) -> tuple[Structure, Array]:
        """The structure, and the strengths of its edges."""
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
        return parents, strengths

    def _learn_together(self, parts: Sequence[Cases], knowledge: Knowledge) -> tuple[Array, Array, Array, Array]:
        from mql.kernels.networks.exact import edges_of_each

        codes, sizes = zip(*parts, strict=True)
        if self._is_fixed:
            others = frozenset(permutations(range(len(sizes[0])), 2)) - knowledge.required
            knowledge = knowledge._replace(forbidden=others)
        bounds, score = np.cumsum([0, *(own.shape[1] for own in codes)]), self._options["SCORE"]
        return edges_of_each(
            self._context.job, np.concatenate(codes, axis=1), bounds, np.array(sizes), knowledge, score
        )

    def _result(self, partitions: Partitions, names: Sequence[str], found: Sequence[_Edges]) -> Rows:
        """In each partition, the strongest edge comes first."""
        if not found:
            return self._context.database.no_rows(self.columns)
        edges = _Edges(*map(np.concatenate, zip(*found, strict=True)))
        order = np.lexsort((-edges.strengths, edges.partitions))
        ends = (from_texts(names).take(from_numpy(end[order])) for end in (edges.parents, edges.children))
        keys = partitions.lead(np.bincount(edges.partitions).tolist())
        return Rows.of(self.columns, [*keys, *ends, from_numpy(edges.strengths[order])])


def _tasks(parts: Sequence[Observed], known: Sequence[Knowledge]) -> tuple[list[int], list[list[int]]]:
    """The partitions to search alone, and the small ones, grouped by their knowledge and number of variables."""
    from mql.kernels.networks.exact import MOST_CELLS

    alone, together, so_far = list[int](), defaultdict[object, list[int]](list), 0
    for number, (_, (codes, sizes)) in enumerate(parts):
        count, rows = codes.shape
        if 0 < count <= MOST_EXACT and 0 < rows <= FEW_ROWS and math.prod(sizes) < MOST_CELLS:
            so_far += rows
            together[count, known[number], so_far // ROWS_TOGETHER].append(number)
        else:
            alone.append(number)
    return alone, list(together.values())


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


def narrowed(knowledge: Knowledge, place_of_name: Mapping[str, int], present: Sequence[str]) -> Knowledge:
    """The knowledge in a partition, whose baskets may lack some of the items."""
    places = {place_of_name[name]: at for at, name in enumerate(present)}
    required, forbidden = (
        frozenset((places[parent], places[child]) for parent, child in edges if parent in places and child in places)
        for edges in (knowledge.required, knowledge.forbidden)
    )
    return Knowledge(knowledge.most_parents, required, forbidden)
