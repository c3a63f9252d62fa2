"""Grouping in two steps, either of which may run in an executor: within a shard, and among partial groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.data.arrow import from_numpy
from mql.data.query import PRIVATE, Piece, Query, joined
from mql.data.rows import Rows
from mql.data.types import BIGINT, Column
from mql.families.iceberg.stages import COUNT, GROUPS

SET, STATE = f"{PRIVATE}set", f"{PRIVATE}state"


@dataclass(frozen=True)
class Partials:
    """A partial group has its grouping set, its keys, any arguments that it carries, its count and its states."""

    # The keys and then the arguments, as a shard has them.
    inputs: Sequence[Column]
    key_count: int
    sets: Sequence[frozenset[int]]
    # What no state can stand for goes along, so rows merge only if they agree in it; or never, if `merges` is off.
    carried: Sequence[Column]
    merges: bool
    states: Sequence[Query]
    # Over partial groups: each column of `groups` after the keys and the count.
    finals: Sequence[Query]
    groups: Sequence[Column]
    # Over GROUPS: a query that ends with the columns of those groups that can be in the result.
    chosen: Query

    def within(self, workspace: Workspace, shard: pa.Table) -> tuple[pa.Table, int]:
        """The shard's partial groups, each with a hash of its set and keys; and their bytes."""
        rows = workspace.view(Rows(self.inputs, shard))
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
        by = ", ".join(own + carried + [f"{PRIVATE}row"] * (not self.merges)) or "()"
        selected: list[Piece] = [
            *keys,
            *carried,
            f"count(*) AS {COUNT}",
            *self._states,
            f"hash({', '.join(['0', *own])}) AS {PRIVATE}hash",
        ]
        return Query("SELECT ", joined(selected), f" FROM ({rows}) GROUP BY {by}")
