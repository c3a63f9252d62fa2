"""LOAD NETWORK: a BIF file as a model."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mql.binder.context import Context, admitted_path
from mql.binder.operator import Action
from mql.binder.options import Options
from mql.data.files.archives import contents_of
from mql.data.files.reading import Report
from mql.data.files.tables import opened_text
from mql.data.query import quoted
from mql.data.rows import Rows
from mql.errors import Error, coded, located
from mql.families.networks.inputs import WIDE
from mql.families.networks.spec import EDGE_COLUMNS
from mql.families.networks.stored import BYTES_PER_CELL, METHOD, StoredNetwork, edge_ends
from mql.families.networks.variables import Variable, check_acyclic, check_count
from mql.inputs.baskets.input import BasketSettings
from mql.kernels.job import Array, Job
from mql.kernels.networks.model import MOST_PARENTS, Network, edges_of
from mql.mining.models import new_model_name, store_model
from mql.syntax.bif import Declared, Distribution, Entry, malformed, parse_bif
from mql.syntax.tree import Command
from mql.wording import counted, did_you_mean, listing

# Files round their probabilities, as far as 0.33 for a third.
_ROUNDING = 0.02


def load_network(command: Command, options: Options, context: Context) -> Action:
    (file,), workspace = command.parts("path"), context.workspace
    path, name = admitted_path(file.tokens[0], context), new_model_name(command, context)
    step = context.step("load", f"{name} from {file.span.text}")

    def load() -> None:
        with step.timed(), located(file.span), coded("bad_file"):
            report = Report()
            found = contents_of(workspace, path, options["MEMBER"], report)
            with opened_text(found, options["ENCODING"], report) as text:
                stored = _read("".join(text.chunks()), context.job)
        edges = edges_of(stored.network.parents)
        rows = Rows.of(EDGE_COLUMNS, [*edge_ends(stored.variables, edges), pa.nulls(len(edges), pa.float64())])
        store_model(context, name, METHOD, command.span.text, {"rows": rows, **stored.parts()})
        step.rows = len(edges)
        context.note(
            f"loaded {counted(len(stored.variables), 'variable')} and {counted(len(edges), 'edge')} into {name}"
        )
        for note in report.notes():
            context.note(note)

    return Action(load)


def _read(text: str, job: Job) -> StoredNetwork:
    declarations, distributions = parse_bif(text)
    if not declarations:
        raise Error("the file declares no variable", "LOAD NETWORK reads discrete networks in BIF")
    check_count(len(declarations), "load a smaller network")
    declared = _by_name(declarations)
    names, families, tables, cells = list(declared), {}, dict[str, Array](), 0
    for distribution in distributions:
        line, child, parents, _ = distribution
        for name in (name for name in (child, *parents) if name not in declared):
            raise malformed(line, f"there is no variable {name}", did_you_mean(name, names, "declare it"))
        if child in tables:
            raise malformed(line, f"{child} has its probabilities already", "keep one block")
        if len(set(parents)) < len(parents) or len(parents) > MOST_PARENTS:
            raise malformed(line, f"{child} has too many parents", f"name each once, and at most {MOST_PARENTS}")
        members = [declared[name] for name in (*parents, child)]
        cells += math.prod(len(member.values) for member in members)
        job.check_memory(BYTES_PER_CELL * cells, "load a smaller network")
        families[child], tables[child] = tuple(map(names.index, parents)), _table(distribution, members)
    for name in (name for name in names if name not in tables):
        raise malformed(declared[name].line, f"{name} has no probabilities", f"add probability ( {name} ) {{ ... }}")
    network = Network([families[name] for name in names], [tables[name] for name in names])
    check_acyclic(network.parents, names)
    variables = [Variable(one.name, one.values) for one in declarations]
    return StoredNetwork(variables, network, (), BasketSettings(WIDE, ", ".join(map(quoted, names))))


def _by_name(declarations: Sequence[Declared]) -> dict[str, Declared]:
    declared: dict[str, Declared] = {}
    for one in declarations:
        if declared.setdefault(one.name, one) is not one:
            raise malformed(one.line, f"{one.name} is declared twice", "keep one")
        if not one.values or one.size != str(len(one.values)) or len(one.places) < len(one.values):
            hint = "list each value once, and give their number in the square brackets"
            raise malformed(one.line, f"{one.name} has [ {one.size} ] values, but lists {listing(one.values)}", hint)
    return declared


def _table(distribution: Distribution, members: Sequence[Declared]) -> Array:
    *parents, child = members
    size = len(child.values)
    table = np.full([len(member.values) for member in members], np.nan)
    for entry in sorted(distribution.entries, key=lambda entry: entry.kind != "default"):
        if entry.kind == "table":  # Here the child's value changes slowest.
            table[...] = _probabilities(entry, size, table.size // size).reshape(table.shape)
        else:
            table[_row(entry, parents) if entry.kind == "row" else ...] = _probabilities(entry, size, 1)[0]
    for *row, _ in np.argwhere(np.isnan(table[..., :1]))[:1]:
        values = listing(one.values[at] for one, at in zip(parents, row, strict=True))
        condition = f" for ({values})" if parents else ""
        raise malformed(distribution.line, f"{child.name} has no probabilities{condition}", "add them, or a default")
    return table


def _row(entry: Entry, parents: Sequence[Declared]) -> tuple[int, ...]:
    if len(entry.condition) != len(parents):
        raise malformed(
            entry.line, f"expected {counted(len(parents), 'value')} in brackets", "give one for each parent"
        )
    for parent, value in zip(parents, entry.condition, strict=True):
        if value not in parent.places:
            raise malformed(entry.line, f"{parent.name} has no value {value}", f"it has {listing(parent.values)}")
    return tuple(parent.places[value] for parent, value in zip(parents, entry.condition, strict=True))


def _probabilities(entry: Entry, size: int, rows: int) -> Array:
    hint = "give each value a probability from 0 to 1, so that they sum to 1"
    try:
        numbers = np.array(entry.numbers, float).reshape(size, rows).T
    except ValueError:
        raise malformed(entry.line, f"expected {counted(size * rows, 'number')}", hint) from None
    if not ((numbers >= 0) & (numbers <= 1)).all() or (abs(numbers.sum(axis=1) - 1) > _ROUNDING).any():
        raise malformed(entry.line, f"{listing(entry.numbers)} is not a distribution", hint)
    return numbers / numbers.sum(axis=1, keepdims=True)
