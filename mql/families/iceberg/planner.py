"""Choose a way to prune. The cheapest reasons against it are looked for first."""

import re
from contextlib import suppress
from typing import Any

from mql.data.parse_trees import walk
from mql.data.plans import is_random, most_rows, operators
from mql.execution.placement import beyond_memory
from mql.families.iceberg.apriori import Apriori
from mql.families.iceberg.bounds import Bound, find_bound
from mql.families.iceberg.costs import Sample
from mql.families.iceberg.cube import Cube
from mql.families.iceberg.grouping import COMMON_AGGREGATES, Grouping
from mql.families.iceberg.plain import PlainSelect
from mql.families.iceberg.sharded import Sharded
from mql.families.iceberg.trees import CannotPruneError, function_name
from mql.inputs.source import Source
from mql.kernels.job import Job
from mql.wording import counted

# With fewer rows than this, counted once for each grouping set, the SELECT is over before a sample could repay itself.
_LEAST_WORK = 4_000_000
# From so many grouping sets on, a look at the rows is cheap beside the SELECT even if they come from a join.
_MANY_SETS = 16
_BYTES_A_VALUE = 32
# What DuckDB cannot spill: a hash table for each grouping set and thread, and at worst the aggregates of each group.
_BYTES_A_TABLE, _BYTES_A_GROUP = 5 << 19, 512
_STREAMING = re.compile(r"projection|filter|.*scan|read.parquet", re.I)
_BY_ORDER = re.compile(r"limit|top.n|window", re.I)


def choose(plain: PlainSelect, source: Source, method: str | None) -> Apriori | Cube:
    """A method that USING names is taken whether it pays or not, but only where it is sound."""
    if method == "PLAIN":
        raise CannotPruneError("USING PLAIN asks for none")
    grouping = Grouping(plain, source)
    bound = find_bound(grouping, plain.context.database)
    plain.context.step("bound", str(bound))
    if not grouping.keys:
        raise CannotPruneError("there is only one group")
    if method is None:
        return _cheapest(plain, grouping, bound)
    grouping.refuse_volatile()
    return Cube(plain, grouping, bound) if method == "BUC" else _apriori(plain, grouping, bound, _common_keys(grouping))


def without_pruning(plain: PlainSelect, source: Source) -> Sharded | None:
    """The method in shards, where the rows do not fit and DuckDB's own GROUP BY could not spill."""
    with suppress(CannotPruneError):
        select, job = plain.tree, plain.context.job
        sets, clauses = (
            max(len(select["group_sets"]), 1),
            [select[name] for name in ("select_list", "having", "modifiers")],
        )
        calls = [part for part in walk(clauses) if function_name(part) and not part["is_operator"]]
        is_simple = all(function_name(call) in COMMON_AGGREGATES and not call["distinct"] for call in calls)
        if is_simple and sets * job.threads * _BYTES_A_TABLE < job.memory_limit:
            return None
        if most_rows(plain.context.database, plain.rows("true")) * sets * _BYTES_A_GROUP < job.memory_limit:
            return None
        sharded = Sharded(plain, source)
        if beyond_memory(plain.context.workspace, sharded.rows, sharded.growth):
            return sharded
    return None


def _cheapest(plain: PlainSelect, grouping: Grouping, bound: Bound) -> Apriori | Cube:
    context, sets = plain.context, len(grouping.sets)
    if len(grouping.keys) == 1:
        raise CannotPruneError("it cannot pay with a single key")
    if sets < _MANY_SETS and not all(_STREAMING.fullmatch(step["name"]) for step in _source_plan(plain)):
        raise CannotPruneError("it would not pay to compute the source twice")
    ((rows,),) = context.database.fetch(plain.rows("count(*)"))
    if rows * sets < _LEAST_WORK:
        raise CannotPruneError(f"it would not pay for {counted(rows, 'row')}")
    sample = Sample(plain, grouping, bound, rows)
    clauses = [grouping.select[clause] for clause in ("select_list", "having")]
    has_aggregates = any(
        function_name(part) not in ("", "count_star") and not part["is_operator"] for part in walk(clauses)
    )
    if sample.favours_bottom_up(has_aggregates) and _fits_in_memory(rows, len(grouping.keys), context.job):
        grouping.refuse_volatile()
        return Cube(plain, grouping, bound)
    if (key := sample.key_to_prune_by(_common_keys(grouping))) is None:
        raise CannotPruneError("a sample shows that it would not pay")
    grouping.refuse_volatile()
    return _apriori(plain, grouping, bound, [key])


def _apriori(plain: PlainSelect, grouping: Grouping, bound: Bound, keys: list[int]) -> Apriori:
    if not keys:
        raise CannotPruneError("no key is in every grouping set")
    if is_random(plan := _source_plan(plain)) or any(_BY_ORDER.search(step["name"]) for step in plan):
        raise CannotPruneError("the source may give other rows when it is read again")
    return Apriori(plain, [grouping.sql(grouping.keys[key]) for key in keys], bound)


def _fits_in_memory(rows: int, keys: int, job: Job) -> bool:
    return rows < 2**31 and rows * keys * _BYTES_A_VALUE < job.memory_limit


def _common_keys(grouping: Grouping) -> list[int]:
    return [key for key in range(len(grouping.keys)) if all(key in keys for keys in grouping.sets)]


def _source_plan(plain: PlainSelect) -> list[dict[str, Any]]:
    return operators(plain.context.database, plain.rows("*"))
