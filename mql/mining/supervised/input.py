"""PREDICTING and OF, and the reading of their rows."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa

from mql.binder.operator import Step
from mql.data.query import Query
from mql.data.types import DOUBLE, Column, SqlType
from mql.errors import Error
from mql.execution.dataset import Dataset
from mql.inputs.baskets.items import item_type
from mql.inputs.features import Features, kept_select_list
from mql.inputs.partitions import Partitions, PassedOn, key_aliases
from mql.inputs.profiles import MOST_WHOLE_CLASSES, ColumnStatistics, are_classes, has_fraction
from mql.inputs.ranking import KeyRanks, rank_rows
from mql.inputs.source import Source
from mql.inputs.vectors import as_array, is_vector
from mql.mining.supervised.examples import GROWTH, Examples
from mql.mining.supervised.reading import (
    BulkTask,
    Decoder,
    Inventory,
    LabelledRows,
    PartitionTask,
    PartitionWork,
    SizeCheck,
    each_part,
    labelled_query,
    target_input,
)
from mql.mining.supervised.schema import Attribute, Schema, kind_of, vector_kind
from mql.syntax.tokens import GROUP, NUMBER, QUOTED, WORD
from mql.syntax.tree import Command, Sql
from mql.wording import counted

Outcome = TypeVar("Outcome")
# For work that depends on the schema of all the partitions.
WorkFor = Callable[[Schema, Partitions], PartitionWork[Outcome]]

MOST_CLASSES = 1000
_FEWER_ROWS = "learn from fewer rows, with SAMPLE"
# A small a with an acute accent: as a capital, without the accent, and in two code points.
_RESPELLINGS = "'\u00c1', 'a', 'a\u0301'"
_CONTINUES_A_NAME = {"AS", "IS", "IN", "NOT", "AND", "OR", "LIKE", "ILIKE", "BETWEEN", "["}


class ExampleInput:
    """The target and the attributes of a statement, checked against its source."""

    def __init__(self, command: Command, source: Source, takes_vectors: bool = False) -> None:
        written = command.part("predicting")
        if written is None:
            raise Error("the statement has no PREDICTING", "name the column to predict, as in PREDICTING price")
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
            if is_vector(kind, may_have_channels=True):
                if not takes_vectors:
                    hint = f"use MINE MODEL ... USING NEAREST NEIGHBORS, or name some positions, as in OF {name}[1]"
                    raise Error(f"{name} is {kind.sql}, and this method takes no vectors", hint)
            elif not kind_of(kind):
                raise Error(f"{name} is {kind.sql}, which cannot predict", "use numbers, dates, text or truth values")
        what = f"the {'value' if self.is_regression else 'class'} {self.name}"
        columns = counted(len(self.features.fields), "column")
        self._step = source.context.step("examples", f"{what} by {columns}, from {source.description}", unit="example")

    def target_select_list(self) -> str:
        return kept_select_list(self.source, [self._written])

    def read(self) -> tuple[Partitions, Examples]:
        """All the rows, which must fit in memory."""
        attributes, query = self._selected()
        self.source.check_memory(query, hint=_FEWER_ROWS)
        with self._step.timed():
            rows, decoder = self._labelled(self.source.local_dataset(query, growth=0), attributes)
            (examples,) = rows.dataset.scan("reading rows", decoder.examples)
        return rows.keys.partitions, examples

    def read_beside(self, passed: PassedOn, hint: str) -> tuple[Decoder, pa.Table, KeyRanks, list[pa.ChunkedArray]]:
        """All the rows in the source's order, even those without a target. They must fit in memory.

        Gives their decoder, the table that it reads, their partitions, and the columns that are passed on.
        """
        source, keys, (attributes, inputs) = self.source, key_aliases(self.source), self._select_list()
        shown = [*keys, *(field.alias for field in passed.fields)]
        rows = self.features.rows(target=self._target, source=passed.selection)
        source.check_memory(query := Query(f"SELECT {', '.join([inputs, *shown])} FROM ", rows), hint=hint)
        with self._step.timed():
            found, count = source.context.database.run(query), 1 + len(attributes)
            ranking = rank_rows(source.context.workspace, found.select(range(count, count + len(keys))), rows)
            labelled = found.table.select(range(count))
            decoder = self._decoder(Inventory.of(source.context.job, labelled, attributes), attributes, 1)
        return decoder, labelled, ranking, found.table.columns[count:]

    def each(
        self,
        task: PartitionTask[Outcome],
        step: Step,
        check: SizeCheck[Outcome] = lambda _: None,
        in_bulk: BulkTask[Outcome] | None = None,
    ) -> tuple[Partitions, Schema, list[Outcome]]:
        """The task's outcome for each partition, however many its rows are and wherever they lie."""
        return self.each_for(lambda *_: PartitionWork(task, in_bulk), step, check)

    def each_for(
        self, work_for: WorkFor[Outcome], step: Step, check: SizeCheck[Outcome] = lambda _: None
    ) -> tuple[Partitions, Schema, list[Outcome]]:
        attributes, query = self._selected()
        with self._step.timed():
            rows, decoder = self._labelled(self.source.dataset(query, growth=GROWTH), attributes)
        work = self._isolated(work_for(decoder.schema, rows.keys.partitions))
        with step.timed():
            outcomes = rows.each_partition(self.source.context.workspace, decoder, work, check)
        rows.dataset.release()
        return rows.keys.partitions, decoder.schema, outcomes

    def each_in_memory(
        self, task_for: Callable[[Schema], PartitionTask[Outcome]], step: Step, in_bulk: BulkTask[Outcome] | None = None
    ) -> tuple[Partitions, Schema, list[Outcome]]:
        return self.each_in_memory_for(lambda schema, _: PartitionWork(task_for(schema), in_bulk), step)

    def each_in_memory_for(self, work_for: WorkFor[Outcome], step: Step) -> tuple[Partitions, Schema, list[Outcome]]:
        """As `each_for`, for work that needs its rows as one block, and cannot travel to another machine."""
        (partitions, examples), site = self.read(), self.source.context.workspace
        work = self._isolated(work_for(examples.schema, partitions))
        with step.timed():
            outcomes = each_part(site, work, examples, partitions.bounds)
        return partitions, examples.schema, outcomes

    def _isolated(self, work: PartitionWork[Outcome]) -> PartitionWork[Outcome]:
        return replace(work, is_isolated=bool(self.source.partition.columns))

    def _selected(self) -> tuple[list[Attribute], Query]:
        """The attributes, and the query for the rows."""
        attributes, select_list = self._select_list()
        return attributes, labelled_query(self.source, select_list, self.features.rows(target=self._target))

    def _select_list(self) -> tuple[list[Attribute], str]:
        self.features.measure_vectors()
        fields = self.features.fields
        attributes = []
        for (name, kind, _), (sql, bare) in zip(fields, self.features.expressions(), strict=True):
            one = Attribute(name, kind_of(kind) or vector_kind(kind), sql, unqualified=bare if bare != sql else None)
            attributes.append(one.within("CAST({} AS TIMESTAMP)") if kind.id == "timestamp_ns" else one)
        inputs = [
            as_array(field) if attribute.shape else attribute.as_input(field.alias)
            for attribute, field in zip(attributes, fields, strict=True)
        ]
        _, kind, target = self._target.fields("target")[0]
        # Arrow spells these classes as DuckDB does, so only the distinct ones need be spelt.
        if self.is_regression or not (kind.id == "boolean" or kind.is_small_integer):
            target = target_input(target, self.prediction.type, self.is_regression)
        return attributes, ", ".join([target, *inputs])

    def _labelled(self, dataset: Dataset, attributes: list[Attribute]) -> tuple[LabelledRows, Decoder]:
        if dataset.description:
            self._step.detail += f", {dataset.description}"
        rows = LabelledRows.of(self.source, self.name, dataset, attributes)
        return rows, self._decoder(rows.inventory, attributes, rows.dataset.block_count)

    def _decoder(self, inventory: Inventory, attributes: list[Attribute], blocks: int) -> Decoder:
        # A block is decoded whole, and rows that were expected to fit have not been measured.
        decoded = inventory.nbytes + 8 * inventory.size * Schema(attributes, None).width
        self.source.context.job.check_memory(decoded / blocks, _FEWER_ROWS)
        if not (inventory.size or self.source.partition.columns):
            raise Error(
                "there are no rows to learn from", f"check FROM and WHERE, and that {self.name} is not all NULL"
            )
        self._step.rows, collated = inventory.size, self._collated()
        attributes = [one.within('{} COLLATE "binary"') if at in collated else one for at, one in enumerate(attributes)]
        return Decoder.of(self.source.context.workspace, inventory, attributes, self.prediction.type)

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
        if role == "VALUE":
            return None
        if not role and kind.is_time:
            hint = "predict a number made from it, such as epoch(...), or write PREDICTING CLASS"
            raise Error(f"{self.name} is {kind.sql}, which is neither a class nor a number", hint, written.span)
        value = self._target.fields("target")[0].alias
        if kind.is_float:  # Adding zero turns -0.0 into 0.0.
            value = f"nullif({value}, 'nan') + 0"
        elif kind.id == "varchar":  # Classes differ by their bytes, whatever the collation.
            value = f"encode({value}::VARCHAR)"
        labels = Query(f"SELECT {value} AS label FROM ", self.source.select_fields(target=self._target))
        may_be_value = not role and kind.is_number
        with closing(ColumnStatistics(self.source, labels)) as statistics:
            if may_be_value and not kind.is_integer and statistics.any(has_fraction("label", kind)):
                return None
            if kind.id == "boolean":
                return sum(map(bool, statistics.figures(["count_if(label)", "count_if(NOT label)"])))
            rows, distinct = statistics.distinct("label", MOST_WHOLE_CLASSES if may_be_value else MOST_CLASSES)
        if may_be_value and (distinct is None or not are_classes(rows, distinct)):
            return None
        if distinct is None:
            hint = "merge the rare ones" + (", or write PREDICTING VALUE" if kind.is_number else "")
            raise Error(
                f"{self.name} has more than {MOST_CLASSES:,} classes, which is the most",
                hint,
                written.span,
                code="limit",
            )
        return distinct


def _role_and_target(written: Sql) -> tuple[str, Sql]:
    """CLASS and VALUE are also common names of columns."""
    first, *rest = written.tokens
    if (
        first.key in ("CLASS", "VALUE")
        and rest
        and rest[0].kind in (WORD, QUOTED, GROUP, NUMBER)
        and rest[0].key not in _CONTINUES_A_NAME
    ):
        return first.key, written.only(rest)
    return "", written
