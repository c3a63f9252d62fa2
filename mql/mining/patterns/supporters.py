"""FIND BASKETS: from a pattern back to the groups that support it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from mql.binder.result_clauses import ResultClauses
from mql.data.rows import Rows
from mql.errors import Error
from mql.inputs.baskets.dataset import BasketBlock
from mql.inputs.baskets.input import BasketInput, given_pattern
from mql.inputs.partitions import with_partition_keys
from mql.kernels.job import Array, Job
from mql.syntax.tree import Command


class FindSupporters(ABC):
    def __init__(self, command: Command, baskets: BasketInput, nested: bool) -> None:
        context, example = baskets.source.context, "[['pen'], ['ink', 'milk']]" if nested else "['pen', 'ink']"
        written = command.part("matching")
        if written is None:
            raise Error("the statement has no MATCHING", f"name the pattern, as in MATCHING {example}")
        self.context, self._input, self._pattern = context, baskets, given_pattern(baskets, written, nested, example)
        self.columns = with_partition_keys(baskets.source, baskets.key_columns)
        self._step = context.step("match", " ".join(written.span.text.split()))
        self._result_clauses = ResultClauses(command, context, self.columns)
        self._result_clauses.explain()

    @abstractmethod
    def matcher(self, elements: list[list[int]]) -> Callable[[Job, BasketBlock], Array]:
        """Gives True for each group that supports the pattern, whose items are all known."""

    def run(self) -> Rows:
        context, data = self.context, self._input.read()
        with self._step.timed():
            if unknown := data.vocabulary.unknown_in(self._pattern.table):
                context.note(unknown)
                rows = context.database.no_rows(self.columns)
            else:
                elements = (self._pattern.table.slice(at, 1) for at in range(len(self._pattern)))
                match = self.matcher([sorted(set(data.vocabulary.codes_of(element))) for element in elements])
                rows = data.listed("matching", lambda job, some: (np.flatnonzero(match(job, some)), []), self.columns)
        self._step.rows = len(rows)
        return self._result_clauses.apply(rows)
