"""Two-phase aggregation, for rows in many blocks.

Each block is grouped by itself. The partial groups are then shuffled by their keys, so that those which belong together
meet in one block, and are merged there.
"""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy
from mql.data.parse_trees import Node, reference, walk
from mql.data.plans import collated_columns
from mql.data.query import PRIVATE, Piece, Query, joined
from mql.data.rows import Rows
from mql.data.scopes import function_name
from mql.data.spark.replica import Replica
from mql.data.types import BIGINT, Column
from mql.errors import Error
from mql.execution.dataset import Dataset
from mql.families.iceberg.grouping import COUNT, GROUPS, Stages, TwoPhaseGroupBy
from mql.families.iceberg.select import CannotPruneError, PlainSelect, columns_in, parse
from mql.kernels.job import check_memory
from mql.wording import counted

# The working memory of DuckDB's GROUP BY for a byte of rows that all differ.
_GROWTH = 8
SET, STATE = f"{PRIVATE}set", f"{PRIVATE}state"


class TwoPhase:
    def __init__(self, plain: PlainSelect) -> None:
        self._plain, self._context = plain, plain.context
        self._grouping = grouping = TwoPhaseGroupBy(plain)
        self._stages = stages = Stages(grouping, parse(self._context.database, f"FROM {GROUPS}"))
        if not (
            grouping.keys
            or any(map(grouping.is_aggregate, walk(grouping.select["select_list"])))
            or grouping.select["having"]
        ):
            raise CannotPruneError("it groups nothing")
        if _has_subquery([stages.keys.expressions, stages.aggregates.expressions]):
            raise CannotPruneError("a key or an aggregate holds a subquery")
        # The sets are grouped in turn, and the partial groups of all are held.
        self.growth = _GROWTH + len(grouping.sets)
        read = [*stages.keys.expressions, *stages.arguments.expressions]
        self.rows = plain.rows(grouping.sql(*read) if read else "true")

    def explain(self) -> None:
        step = self._context.step
        self._grouping_step = step(
            "group",
            f"each shard by itself, in {counted(len(self._grouping.sets), 'grouping set')}",
            method="each shard by itself",
        )
        self._merging = step("merge", "the parts of each group, and HAVING")

    def run(self) -> Rows:
        context = self._context
        with self._grouping_step.timed():
            dataset = self._plain.source.dataset(self.rows, growth=self.growth)
            if not sum(dataset.sizes):
                return context.database.run(self._plain.over_no_rows())
            self._grouping_step.detail += f"; {sum(dataset.sizes):,} rows {dataset.description}"
            chosen, result = self._split_queries()
            partials = self._partials(dataset, chosen)
            parts, size = dataset.replace_blocks("grouping", partials.within, add)
        self._grouping_step.rows = sum(parts.sizes)
        with self._merging.timed():
            regrouped = parts.repartition(math.ceil(_GROWTH * size / parts.capacity))
            groups = regrouped.fold("merging groups", partials.among, partial(_together, context.job.memory_limit))
            self._merging.rows = len(groups)
            return context.database.run(
                f"WITH {GROUPS} AS ({context.workspace.view(Rows(partials.groups, groups))}) ", result
            )

    def _split_queries(self) -> tuple[Query, Query]:
        """What a block can do with its own groups, and what is left to do with those of all."""
        select, grouping = self._stages.select, self._grouping
        having = select["where_clause"]
        terms = having["children"] if having and having["type"] == "CONJUNCTION_AND" else [having] if having else []
        late = [term for term in terms if _has_subquery(term)]
        own = select | {"where_clause": _all_of([term for term in terms if term not in late]), "qualify": None}
        columns = list(map(reference, self._group_names))
        if late or not (first := self._first_rows()):
            own |= {"select_list": columns, "modifiers": []}
        else:
            own |= {"select_list": [*select["select_list"], *columns], "modifiers": [select["modifiers"][0], first]}
        return grouping.spell(own), grouping.spell(select | {"where_clause": _all_of(late)})

    def _first_rows(self) -> Node | None:
        """A LIMIT for each block, if each group makes one row of the result, whatever the others are."""
        select, database = self._stages.select, self._context.database
        if [modifier["type"] for modifier in select["modifiers"]] != ["ORDER_MODIFIER", "LIMIT_MODIFIER"]:
            return None
        cut, classes = select["modifiers"][1], {part["class"] for part in walk(select)}
        if classes & {"WINDOW", "SUBQUERY"} or self._grouping.functions_in(select) & {"unnest", "unlist"}:
            return None
        if not cut["limit"] or cut["limit_type"] != "ROW_COUNT":
            return None
        offset = self._grouping.sql(cut["offset"]) if cut["offset"] else "0"
        limit = self._grouping.sql(cut["limit"])
        ((rows,),) = database.fetch("SELECT (", limit, ")::BIGINT + coalesce((", offset, ")::BIGINT, 0)")
        return None if rows is None else parse(database, f"SELECT 1 LIMIT {rows}")["modifiers"][0]

    @property
    def _group_names(self) -> list[str]:
        stages = self._stages
        return [*stages.keys.names, COUNT, *stages.aggregates.names, *stages.grouping_calls.names]

    def _partials(self, dataset: Dataset, chosen: Query) -> "PartialGroups":
        stages, sql, workspace = self._stages, self._grouping.sql, self._context.workspace
        names, key_count = [*stages.keys.names, *stages.arguments.names] or ["present"], len(stages.keys.names)
        inputs = [Column(name, column.type) for name, column in zip(names, dataset.columns, strict=True)]
        nothing, calls = Rows(inputs, workspace.database.no_rows(inputs).table), stages.aggregates.expressions
        results = (
            collated_columns(workspace, "SELECT ", sql(*calls), f" FROM ({workspace.view(nothing)})") if calls else []
        )

        states, finals, whole = list[Query](), list[Query](), list[Node]()
        exports = [sql(call | {"export_state": True}) for call in calls]
        answers = _exportable(workspace, exports, nothing)
        for call, (_, kind), exported, is_exportable in zip(calls, results, exports, answers, strict=True):
            name, state = function_name(call), f"{STATE}{len(states)}"
            if name in ("min", "max") and len(call["children"]) == 1 and not kind.is_text:
                states.append(sql(call))  # The state of a date could not be read back.
                finals.append(Query(f"{name}({state})"))
            elif is_exportable and not self._grouping.is_macro(call):
                states.append(exported)
                finals.append(Query(f"finalize(combine_aggr({state}))"))
            else:
                whole.append(call)
                finals.append(sql(call))
        for call in stages.grouping_calls.expressions:
            values = [stages.grouping_value(call, grouped) for grouped in self._grouping.sets]
            finals.append(Query(f"({values}::BIGINT[])[{SET} + 1]"))

        kinds = [column.type for column in (*inputs[:key_count], Column(COUNT, BIGINT), *results)]
        kinds += [BIGINT] * len(stages.grouping_calls.names)
        used = {column["column_names"][0] for column in columns_in(whole)}
        carried = [column for column in inputs if column.name in used]
        merges = all(call["distinct"] for call in whole) and not any(kind.collation for _, kind in carried)
        groups = list(map(Column, self._group_names, kinds))
        return PartialGroups(inputs, key_count, self._grouping.sets, carried, merges, states, finals, groups, chosen)


def _exportable(workspace: Workspace, states: Sequence[Query], nothing: Rows) -> list[bool]:
    """Asked of another database, since a failure would abort the user's transaction."""
    answers = [False] * len(states)
    with closing(Replica.of(workspace.database).open()) as database, Workspace(database, workspace.state) as other:
        for at, state in enumerate(states):
            with suppress(Error):
                database.run("SELECT ", state, f" FROM ({other.view(nothing)})")
                answers[at] = True
    return answers


def _together(memory_limit: float, *groups: pa.Table) -> pa.Table:
    check_memory(sum(table.nbytes for table in groups), memory_limit, "raise the bound in HAVING")
    return pa.concat_tables(groups)


def _has_subquery(tree: object) -> bool:
    return any(part["class"] == "SUBQUERY" for part in walk(tree))


def _all_of(terms: list[Node]) -> Node | None:
    both = {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "alias": "", "children": terms}
    return both if len(terms) > 1 else next(iter(terms), None)


@dataclass(frozen=True)
class PartialGroups:
    """A partial group has its grouping set, its keys, any arguments that it carries, its count and its states."""

    # The keys and then the arguments, as a block has them.
    inputs: Sequence[Column]
    key_count: int
    sets: Sequence[frozenset[int]]
    # The arguments of aggregates that have no mergeable state. Rows make one partial group only if they agree in these,
    # and never if `merges` is off.
    carried: Sequence[Column]
    merges: bool
    states: Sequence[Query]
    # Over partial groups: each column of `groups` after the keys and the count.
    finals: Sequence[Query]
    groups: Sequence[Column]
    # Over GROUPS: a query that ends with the columns of those groups that can be in the result.
    chosen: Query

    def within(self, workspace: Workspace, block: pa.Table) -> tuple[pa.Table, int]:
        """The block's partial groups, each with a hash of its set and keys; and their bytes."""
        rows = workspace.view(Rows(self.inputs, block))
        if not self.merges:
            rows = f"SELECT *, row_number() OVER () AS {PRIVATE}row FROM ({rows})"
        tables = []
        for number, grouped in enumerate(self.sets):
            table = workspace.database.run(self._partial(grouped, rows)).table
            tables.append(table.add_column(0, SET, from_numpy(np.full(len(table), number))))
        partials = pa.concat_tables(tables)
        return partials, partials.nbytes

    def among(self, workspace: Workspace, partials: pa.Table) -> pa.Table:
        """The groups that are chosen, from all their partial groups."""
        database, plain = workspace.database, [Column(SET, BIGINT), *self._keys, *self.carried, Column(COUNT, BIGINT)]
        # Arrow drops the type of a state, and a table that has the type puts it back.
        nothing = workspace.view(Rows(self.inputs, database.no_rows(self.inputs).table))
        firsts = [f"first({name}) AS {name}" for name, _ in plain]
        rows = f"SELECT *, 0::BIGINT AS {SET}, 0::BIGINT AS {COUNT} FROM ({nothing})"
        typed = workspace.table("SELECT ", joined([*firsts, *self._states]), f" FROM ({rows}) LIMIT 0")
        given = Rows([*plain, *[Column(STATE, BIGINT)] * len(self.states)], partials)
        database.fetch(f"INSERT INTO {typed} {workspace.view(given)}")

        keys = [name for name, _ in self._keys]
        merged = database.run(
            "SELECT ",
            joined([*keys, f"sum({COUNT})::BIGINT", *self.finals]),
            f" FROM {typed} GROUP BY {', '.join([SET, *keys])}",
        )
        groups = workspace.view(Rows.of(self.groups, merged.table.columns))
        chosen = database.run(f"WITH {GROUPS} AS ({groups}) ", self.chosen).table
        return Rows.of(self.groups, chosen.columns[-len(self.groups) :]).table

    @property
    def _keys(self) -> Sequence[Column]:
        return self.inputs[: self.key_count]

    @property
    def _states(self) -> list[Query]:
        return [Query(state, f" AS {STATE}{at}") for at, state in enumerate(self.states)]

    def _partial(self, grouped: frozenset[int], rows: str) -> Query:
        keys = [name if at in grouped else f"NULL::{kind.sql} AS {name}" for at, (name, kind) in enumerate(self._keys)]
        own, carried = [self._keys[at].name for at in sorted(grouped)], [name for name, _ in self.carried]
        by = ", ".join(own + carried + ([] if self.merges else [f"{PRIVATE}row"])) or "()"
        selected: list[Piece] = [
            *keys,
            *carried,
            f"count(*) AS {COUNT}",
            *self._states,
            f"hash({', '.join(['0', *own])}) AS {PRIVATE}hash",
        ]
        return Query("SELECT ", joined(selected), f" FROM ({rows}) GROUP BY {by}")
