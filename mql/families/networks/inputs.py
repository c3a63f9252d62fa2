"""A source as cases: each column of a wide table is a variable, and so is each item of baskets."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.options import Options
from mql.data.arrow import from_numpy, in_runs
from mql.data.pinning import Pinning
from mql.errors import Error
from mql.families.networks.variables import TEXT, UNKNOWN, Variable, check_count, coded_by_partition
from mql.inputs.baskets.dataset import BasketDataset
from mql.inputs.baskets.input import BasketInput, BasketSettings
from mql.inputs.conditions import OfEntry
from mql.inputs.features import Features
from mql.inputs.partitions import Partitions, read_partitioned
from mql.inputs.source import NOTHING, Field, Selection, Source, item_lists
from mql.kernels.bounds import bounds_of_kept, runs_of
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array
from mql.kernels.networks.model import MOST_VARIABLES, Cases
from mql.mining.models import refuse_regrouping
from mql.syntax.tree import Command
from mql.wording import cell_text, counted, listing

WIDE = "wide"
_LESS = "use fewer rows, as by WITH SAMPLE, or fewer variables"
_FEWER_ITEMS = "each item is one, so keep fewer with WHERE, or mine their categories with OF"
# Partitions of up to so many rows are coded and searched together, about `ROWS_TOGETHER` rows at a time.
FEW_ROWS, ROWS_TOGETHER = 1000, 1 << 13
# A network is judged on runs of partitions that have about so many rows.
_ROWS_JUDGED_TOGETHER = 1 << 15

# The codes of a run of partitions, and the partitions' bounds among them.
Recognised = Iterator[tuple[Array, Array]]


class Observed(NamedTuple):
    """One partition."""

    # Those of a small partition may have only their names, which is all that the result shows.
    variables: Sequence[Variable]
    cases: Cases

    @staticmethod
    def of(variables: Sequence[Variable], codes: Array) -> "Observed":
        return Observed(variables, Cases(codes, [len(variable.values) for variable in variables]))


class ColumnInput:
    def __init__(self, features: Features, bins: int = 0) -> None:
        self._features, self._bins, self._context = features, bins, features.source.context
        check_count(len(features.fields), "choose among the columns with OF")

    def settings(self) -> BasketSettings:
        return BasketSettings(WIDE, self._features.select_list())

    def discover(self) -> tuple[Partitions, list[Observed]]:
        fields = self._features.fields
        partitions, table = self._read([field.type.is_number for field in fields])
        named = [(field.name, column) for field, column in zip(fields, table.columns, strict=True)]
        if gaps := [name for name, column in named if column.null_count]:
            self._context.note(f"NULL counts as a value of its own in {listing(gaps)}")
        runs, found = list(_runs(partitions)), list[Observed]()
        small = [bounds for are_small, bounds in runs if are_small]
        coded = iter(self._context.job.map("coding values", partial(self._together, table), small) if small else ())
        for are_small, bounds in runs:
            found += next(coded) if are_small else self._each_alone(table, bounds)
        return partitions, found

    def _each_alone(self, table: pa.Table, bounds: Array) -> list[Observed]:
        found, names = [], [field.name for field in self._features.fields]
        for start, stop in pairwise(bounds.tolist()):
            own = table[start:stop]
            variables = [Variable.of(name, column, self._bins) for name, column in zip(names, own.columns, strict=True)]
            found.append(Observed.of(variables, _codes(variables, own)))
        return found

    def _together(self, table: pa.Table, bounds: Array) -> list[Observed]:
        table, bounds = table[bounds[0] : bounds[-1]], bounds - bounds[0]
        columns, sizes = zip(*(coded_by_partition(column, bounds, self._bins) for column in table.columns), strict=True)
        codes, variables = np.array(columns, np.int32), [Variable(field.name, ()) for field in self._features.fields]
        return [
            Observed(variables, Cases(codes[:, start:stop].copy(), own))
            for (start, stop), own in zip(pairwise(bounds.tolist()), np.transpose(sizes).tolist(), strict=True)
        ]

    def recognise(self, variables: Sequence[Variable]) -> tuple[Partitions, Recognised]:
        """Without the rows that have a value which the variables lack."""
        for field, variable in zip(self._features.fields, variables, strict=True):
            if variable.kind != TEXT and not (field.type.is_number or field.type.id in ("boolean", "null")):
                raise Error(f"{field.name} is {field.type.sql} here, and the model needs a number", "cast it in FROM")
        partitions, table = self._read([variable.kind != TEXT for variable in variables])
        columns = map(_in_own_spelling, variables, self._features.fields, table.columns)
        codes = _codes(variables, table := pa.table(list(columns), names=table.column_names))
        unknown = codes == UNKNOWN
        for variable, column, rows in zip(variables, table.columns, unknown, strict=True):
            if rows.any():
                values = listing(map(cell_text, pc.unique(column.filter(from_numpy(rows))).sort().to_pylist()), most=5)
                self._context.warn(
                    f"left out {counted(int(rows.sum()), 'row')} whose {variable.name} the model lacks: {values}"
                )

        def known_between(bounds: Array) -> tuple[Array, Array]:
            rows, bounds = slice(bounds[0], bounds[-1]), bounds - bounds[0]
            if (is_known := ~unknown[:, rows].any(axis=0)).all():
                return codes[:, rows], bounds
            return codes[:, rows][:, is_known], bounds_of_kept(is_known, bounds)

        return partitions, map(known_between, _judged_together(partitions))

    def _read(self, as_numbers: Sequence[bool]) -> tuple[Partitions, pa.Table]:
        features = self._features
        selected = ", ".join(map(partial(_as_input, features.source.pinning), features.fields, as_numbers))
        partitions, rows = read_partitioned(features.source, selected, features.rows())
        self._context.job.check_memory(2 * rows.table.nbytes, _LESS)
        return partitions, rows.numbered()


class ItemInput:
    def __init__(self, command: Command, options: Options, source: Source, items: Selection = NOTHING) -> None:
        self._command, self._source = command, source
        self._input = BasketInput(command, options, source, items=items)
        self.shape = self._input.shape

    def settings(self) -> BasketSettings:
        return BasketSettings.of(self._command, self._input)

    def discover(self) -> tuple[Partitions, list[Observed]]:
        (data, baskets), found = self._read(), list[Observed]()
        variable = cache(lambda item: Variable(cell_text(data.vocabulary.values[item].as_py()), ["false", "true"]))
        # Small partitions often hold the same items.
        described = cache(lambda held: (list(map(variable, held)), [2] * len(held)))
        for are_small, bounds in _runs(data.partitions):
            for held, codes in (self._together if are_small else self._each_alone)(baskets, bounds):
                variables, sizes = described(tuple(held))
                found.append(Observed(variables, Cases(codes, sizes)))
        return data.partitions, found

    def _each_alone(self, baskets: Baskets, bounds: Array) -> Iterator[tuple[list[int], Array]]:
        """The items that each partition holds, and their presence in its baskets."""
        for start, stop in pairwise(bounds.tolist()):
            held = _held(own := _between(baskets, start, stop))
            check_count(len(held), _FEWER_ITEMS)
            yield held, self._presence(own, held)

    def _together(self, baskets: Baskets, bounds: Array) -> Iterator[tuple[list[int], Array]]:
        baskets, sizes = _between(baskets, bounds[0], bounds[-1]), np.diff(bounds)
        rows, items = baskets.owners()[baskets.items >= 0], baskets.items[baskets.items >= 0]
        owners, item_count = np.repeat(np.arange(len(sizes)), sizes)[rows], int(items.max(initial=0)) + 1
        pairs, places = np.unique(owners * item_count + items, return_inverse=True)
        firsts = np.searchsorted(pairs, np.arange(len(bounds)) * item_count)
        counts = np.diff(firsts)
        check_count(int(counts[(counts > MOST_VARIABLES).argmax()]), _FEWER_ITEMS)
        # The partitions' matrices lie end to end.
        cells = np.append(0, np.cumsum(counts * sizes))
        self._source.context.job.check_memory(4 * (counts * sizes).max(), _LESS)
        codes, held = np.zeros(cells[-1], np.int32), (pairs % item_count).tolist()
        codes[cells[owners] + (places - firsts[owners]) * sizes[owners] + rows - (bounds - bounds[0])[owners]] = 1
        for first, count, cell, size in np.column_stack([firsts[:-1], counts, cells[:-1], sizes]).tolist():
            yield held[first : first + count], codes[cell : cell + count * size].reshape(count, size)

    def recognise(self, variables: Sequence[Variable]) -> tuple[Partitions, Recognised]:
        (data, baskets), names = self._read(), [variable.name for variable in variables]
        items = {cell_text(data.vocabulary.values[item].as_py()): item for item in _held(baskets)}
        if strangers := sorted(items.keys() - names):
            self._source.context.warn(f"passed over the items that the model lacks: {listing(strangers)}")
        wanted, runs = [items.get(name, UNKNOWN) for name in names], _judged_together(data.partitions)
        return data.partitions, (
            (self._presence(_between(baskets, run[0], run[-1]), wanted), run - run[0]) for run in runs
        )

    def _read(self) -> tuple[BasketDataset, Baskets]:
        """The search needs all the baskets at once. They are in the order of their partitions."""
        data = self._input.read(as_one_block=True)
        return data, data.coalesce("reading baskets", lambda _, block: block.baskets)

    def _presence(self, baskets: Baskets, items: Sequence[int]) -> Array:
        self._source.context.job.check_memory(4 * len(items) * baskets.size, _LESS)
        codes, owners = np.zeros((len(items), baskets.size), np.int32), baskets.owners()
        for presence, item in zip(codes, items, strict=True):
            presence[owners[baskets.items == item]] = item != UNKNOWN
        return codes


def choose_input(command: Command, options: Options, source: Source) -> ColumnInput | ItemInput:
    written = command.parts("of")
    columns = source.selection([OfEntry.of(part).value for part in written]).columns or source.columns_not_in([])
    has_one_list = len(item_lists(columns)) == 1 and (not written or len(columns) == 1)
    if "group_by" in command.clauses or has_one_list:
        return ItemInput(command, options, source)
    features = Features.choose(source, written, lambda kind: not kind.children)
    source.context.step(
        "variables", f"{listing(field.name for field in features.fields)} from {source.description}", unit="example"
    )
    return ColumnInput(features, options["BINS"])


def recall_input(
    command: Command, source: Source, settings: BasketSettings, names: Sequence[str]
) -> ColumnInput | ItemInput:
    """New cases, read as those of a model were."""
    if settings.shape == WIDE:
        refuse_regrouping(command, "this network")
        return ColumnInput(Features.recall(source, settings.select_list, names))
    items = ItemInput(command, Options(), source, settings.items(command, source))
    if items.shape == WIDE:
        raise Error("this network was learnt from baskets", "add GROUP BY, or name a list column with OF")
    return items


def _as_input(pinning: Pinning, field: Field, as_number: bool) -> str:
    text = f"CAST({pinning.cast(field.alias, field.type, 'VARCHAR')} AS VARCHAR)"
    if not as_number:
        return text
    # By way of text, a FLOAT's 0.1 stays 0.1. Adding zero turns -0.0 into 0.0.
    return f"nullif(CAST({text if field.type.id == 'float' else field.alias} AS DOUBLE), 'nan') + 0"


def _in_own_spelling(variable: Variable, field: Field, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A truth value may come as a boolean or as 0 or 1, and a network that was loaded may spell it TRUE."""
    if variable.kind == TEXT and (field.type.id == "boolean" or field.type.is_number):
        for value in filter(None, variable.values):
            digit = {"false": "0", "true": "1"}.get(value.lower())
            if digit and digit not in variable.values:
                column = pc.replace_substring_regex(column, rf"^({value.lower()}|{digit}(\.0+)?)$", value)
    return column


def _codes(variables: Sequence[Variable], table: pa.Table) -> Array:
    codes = np.empty((len(variables), table.num_rows), np.int32)
    for at, variable in enumerate(variables):
        for rows, some in in_runs(table.column(at)):
            codes[at, rows] = variable.codes(some)
    return codes


def _runs(partitions: Partitions) -> Iterator[tuple[bool, Array]]:
    """The bounds of runs of partitions, each with whether they are small ones, to be coded together."""
    bounds = np.array(partitions.bounds)
    is_small = (np.diff(bounds) <= FEW_ROWS) & bool(partitions.keys.columns)
    tasks = np.where(is_small, bounds[1:] // ROWS_TOGETHER, -1).tolist()
    for task, numbers in groupby(range(len(tasks)), tasks.__getitem__):
        run = list(numbers)
        yield task >= 0, bounds[run[0] : run[-1] + 2]


def _judged_together(partitions: Partitions) -> list[Array]:
    """The bounds of each run of partitions."""
    bounds = np.array(partitions.bounds)
    return [bounds[first : last + 1] for first, last in pairwise(runs_of(np.diff(bounds), _ROWS_JUDGED_TOGETHER))]


def _between(baskets: Baskets, start: int, stop: int) -> Baskets:
    starts = baskets.starts[start : stop + 1]
    return Baskets.of(starts - starts[0] if starts[0] else starts, baskets.items[starts[0] : starts[-1]])


def _held(baskets: Baskets) -> list[int]:
    return np.flatnonzero(np.bincount(baskets.items[baskets.items >= 0])).tolist()
