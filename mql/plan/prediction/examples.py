"""The rows that a model learns from: PREDICTING and OF, read into arrays."""

import math
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from mql.data.arrow import to_numpy, whole
from mql.data.query import Query
from mql.data.rows import Rows
from mql.data.types import DOUBLE, Column, SqlType
from mql.errors import Error
from mql.kernels.job import Array
from mql.plan.features import Features, kept_select_list
from mql.plan.items import item_type
from mql.plan.partitions import Partitions, read_partitioned
from mql.plan.prediction.schema import Attribute, Schema, kind_of
from mql.plan.source import Source
from mql.plan.tallies import Tallies
from mql.syntax.tokens import GROUP, QUOTED, WORD
from mql.syntax.tree import Command, Sql
from mql.wording import counted

MOST_CLASSES = 1000
# A small a with an acute accent: as a capital, without the accent, and in two code points.
_RESPELLINGS = "'\u00c1', 'a', 'a\u0301'"
_CONTINUES_A_NAME = {"AS", "IS", "IN", "NOT", "AND", "OR", "LIKE", "ILIKE", "BETWEEN", "["}


@dataclass(frozen=True)
class Examples:
    schema: Schema
    # values[attribute, row], as `Attribute` describes.
    values: Array
    # Each row's class as an int32, or its value as a finite double.
    targets: Array

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Array | slice) -> "Examples":
        return Examples(self.schema, np.ascontiguousarray(self.values[:, rows]), self.targets[rows])

    def shuffled(self, seed: int) -> Array:
        """An order that is as good as random, but depends only on the rows' values. Equal rows are neighbours."""
        hashes = np.full(len(self), seed, np.uint64)
        for values in (*self.values, self.targets.astype(np.float64)):
            hashes ^= values.view(np.uint64)
            for _ in range(2):
                hashes ^= hashes >> np.uint64(32)
                hashes *= np.uint64(0x9E3779B97F4A7C15)
        return np.argsort(hashes)

    def folds(self, number: int, seed: int) -> Array:
        """Each row's fold. Every class, and every run of equal rows, is spread evenly."""
        order = self.shuffled(seed)
        if self.schema.class_count:
            order = order[np.argsort(self.targets[order].astype(np.int16), kind="stable")]
        folds = np.empty(len(self), np.int32)
        folds[order] = np.arange(len(self)) % number
        return folds


class ExampleInput:
    def __init__(self, command: Command, source: Source) -> None:
        written = command.part("predicting")
        if written is None:
            raise Error("the statement has no PREDICTING", "name the column to predict, as in PREDICTING price")
        if clause := command.clauses.get("group_by") or command.clauses.get("sequence_by"):
            raise Error("PREDICTING takes rows as they are", "group them in a subquery in FROM", clause.span)
        self.source, (role, self._written) = source, _role_and_target(written)
        self._target = source.selection([self._written])
        if len(self._target.columns) > 1 or not kind_of(self._target.columns[0].type):
            raise Error("PREDICTING takes one number, text or truth value", "name one such column", written.span)
        self.name, kind = self._target.columns[0]
        self.class_count = self._count_classes(role, kind, written)
        self.is_regression = self.class_count is None
        self.prediction = Column("prediction", DOUBLE if self.is_regression else item_type(kind))

        source.passed_over |= self._written.without_alias().names()
        self.features = Features.choose(source, command.parts("of"), lambda kind: bool(kind_of(kind)))
        for name, kind, _ in self.features.fields:
            if not kind_of(kind):
                raise Error(f"{name} is {kind.sql}, which cannot predict", "use numbers, dates, text or truth values")
        what = f"the {'value' if self.is_regression else 'class'} {self.name}"
        columns = counted(len(self.features.fields), "column")
        self._step = source.context.step("examples", f"{what} by {columns}, from {source.description}")

    def target_select_list(self) -> str:
        return kept_select_list(self.source, [self._written])

    def read(self) -> tuple[Partitions, Examples]:
        with self._step.timed():
            partitions, examples = self._read()
        self._step.rows = len(examples)
        return partitions, examples

    def _read(self) -> tuple[Partitions, Examples]:
        context, fields = self.source.context, self.features.fields
        attributes = [
            Attribute(name, kind_of(kind) or "", f"CAST({sql} AS TIMESTAMP)" if kind.id == "timestamp_ns" else sql)
            for (name, kind, _), sql in zip(fields, self.features.expressions(), strict=True)
        ]
        inputs = [attribute.as_input(field.alias) for attribute, field in zip(attributes, fields, strict=True)]
        target = target_input(self._target.fields("target")[0].alias, self.prediction.type, self.is_regression)
        partitions, rows = read_partitioned(
            self.source, ", ".join([target, *inputs]), self.features.rows(target=self._target)
        )
        context.job.check_memory(rows.table.nbytes + 8 * len(rows) * len(fields), "learn from fewer rows, with SAMPLE")
        partitions, rows = with_known_target(self.source, self.name, partitions, rows)
        if not (len(rows) or partitions.keys.columns):
            raise Error(
                "there are no rows to learn from", f"check FROM and WHERE, and that {self.name} is not all NULL"
            )

        for at in self._collated():
            attributes[at] = attributes[at]._replace(sql=f'{attributes[at].sql} COLLATE "binary"')
        labels, *columns = rows.table.columns
        for at, (attribute, column) in enumerate(zip(attributes, columns, strict=True)):
            if attribute.is_category:
                known = pc.unique(column).drop_null()
                attributes[at] = attribute._replace(categories=known.take(pc.sort_indices(known)))
            elif attribute.kind == "float" and pc.any(pc.is_nan(column)).as_py():
                attributes[at] = attribute._replace(sql=f"nullif({attribute.sql}, 'NaN')")
        if self.is_regression:
            schema, targets = Schema(attributes, None), to_numpy(labels)
        else:
            texts = context.workspace.view(Rows.of(rows.columns[:1], [pc.unique(labels)]))
            typed = f"text::{self.prediction.type.sql} AS class"
            classes = context.database.run(f"SELECT {typed}, text FROM ({texts}) AS texts(text) ORDER BY 1 ASC")
            schema, targets = (
                Schema(attributes, classes.select([0])),
                to_numpy(pc.index_in(labels, value_set=whole(classes.table["text"]))),
            )
        return partitions, Examples(schema, schema.encode(columns), targets)

    def _collated(self) -> list[int]:
        """The places of the text columns in which SQL takes different spellings as equal, as a model does not."""
        texts = {at: field.alias for at, field in enumerate(self.features.fields) if field.type.id == "varchar"}
        if not texts:
            return []
        # A type does not show its collation, but passes it on to the text that stands in for its NULL.
        tests = ", ".join(f"coalesce({alias}, '\u00e1') IN ({_RESPELLINGS})" for alias in texts.values())
        (found,) = self.source.context.database.fetch(
            f"SELECT {tests} FROM (SELECT 1) LEFT JOIN (FROM ", self.features.rows(), " LIMIT 0) ON true"
        )
        return [at for at, is_collated in zip(texts, found, strict=True) if is_collated]

    def _count_classes(self, role: str, kind: SqlType, written: Sql) -> int | None:
        """None for regression."""
        if role == "VALUE" and not (kind.is_number or kind.id == "boolean"):
            raise Error(f"{self.name} is {kind.sql}, which has no mean", "write PREDICTING CLASS", written.span)
        if role == "VALUE" or (not role and kind.is_number and not kind.is_integer):
            return None
        if not role and kind.is_time:
            hint = "predict a number made from it, such as epoch(...), or write PREDICTING CLASS"
            raise Error(f"{self.name} is {kind.sql}, which is neither a class nor a number", hint, written.span)
        target = target_input(self._target.fields("target")[0].alias, kind, is_regression=False)
        value = target if kind.is_float else self._target.fields("target")[0].alias
        if kind.id == "varchar":  # Classes differ by their bytes, whatever the collation.
            value = f"encode({value}::VARCHAR)"
        labels = Query(f"SELECT {value} AS label FROM ", self.source.select_fields(target=self._target))
        may_be_value = not role and kind.is_integer
        with closing(Tallies(self.source, labels)) as tallies:
            rows, distinct = tallies.distinct("label", 10 if may_be_value else MOST_CLASSES)
        if may_be_value and distinct != 2 and (distinct is None or rows < 100):
            return None
        if distinct is None:
            hint = "merge the rare ones" + ", or write PREDICTING VALUE" * kind.is_number
            raise Error(f"{self.name} has more than {MOST_CLASSES:,} classes, which is the most", hint, written.span)
        return distinct


def unit_of(values: Array) -> float:
    """A power of two that brings the values within 2 of 0, where their squares cannot overflow."""
    return math.ldexp(0.5, math.frexp(np.abs(values).max())[1])


def target_input(value: str, kind: SqlType, is_regression: bool) -> str:
    """SQL for a target as a finite double, or as the text of its class. NULL if it is unknown."""
    if is_regression:
        return f"if(isfinite({value}::DOUBLE), {value}::DOUBLE, NULL)"
    return f"(nullif({value}, 'nan') + 0)::VARCHAR" if kind.is_float else f"{value}::VARCHAR"


def with_known_target(source: Source, name: str, partitions: Partitions, rows: Rows) -> tuple[Partitions, Rows]:
    """Leave out the rows whose first column is NULL, and the partitions that have no others."""
    if not (unknown := rows.table.column(0).null_count):
        return partitions, rows
    source.context.note(f"left out {counted(unknown, 'row')} whose {name} is NULL or not finite")
    known = to_numpy(rows.table.column(0).is_valid())
    return partitions.where(known), rows.take(np.flatnonzero(known))


def _role_and_target(written: Sql) -> tuple[str, Sql]:
    """CLASS and VALUE are also common names of columns."""
    first, *rest = written.tokens
    if (
        first.key in ("CLASS", "VALUE")
        and rest
        and rest[0].kind in (WORD, QUOTED, GROUP)
        and rest[0].key not in _CONTINUES_A_NAME
    ):
        return first.key, written.only(rest)
    return "", written
