"""Timed items as a statement's input, and the limits on the gaps between them."""

import math
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.arrow import list_array, to_numpy
from mql.data.query import Query, literal
from mql.data.types import SqlType
from mql.errors import Error
from mql.kernels.job import Array, Job
from mql.kernels.sequences.model import Limits, Steps, Timelines
from mql.plan.baskets.data import BasketData
from mql.plan.baskets.input import BasketInput, Carried
from mql.plan.baskets.items import Vocabulary
from mql.plan.context import Context
from mql.plan.options import Form, Option, Options, Values, whole
from mql.plan.source import Source
from mql.syntax.tokens import WORD
from mql.syntax.tree import Command

if TYPE_CHECKING:
    from mql.kernels.sequences.occurrences import Roots

_NANOSECONDS_A_DAY = 86_400 * 10**9
_TOO_MANY_DIGITS = "a time has more than 18 digits; in SEQUENCE BY, round it, subtract a start, or cast it to DOUBLE"


class _Gap(NamedTuple):
    size: Fraction
    # Then the size is in nanoseconds.
    is_elapsed: bool


def _read_gap(values: Values) -> _Gap | None:
    if values.accept("INTERVAL"):
        text = str(values.take())
        if " " not in text and values.at < len(values.tokens) and values.tokens[values.at].kind == WORD:
            text += f" {values.take()}"
        ((microseconds,),) = values.context.database.fetch(
            Query("SELECT epoch_us(TRY_CAST($t AS INTERVAL))", parameters={"t": text})
        )
        return _Gap(Fraction(microseconds * 1000), True) if microseconds is not None and microseconds >= 0 else None
    value = values.take()
    if isinstance(value, timedelta) and value >= timedelta():
        return _Gap(Fraction(value // timedelta(microseconds=1) * 1000), True)
    return _Gap(Fraction(value), False) if isinstance(value, Decimal) and 0 <= value < 10**300 else None


_GAP = Form(_read_gap, "{} and a number of at least 0, or {} INTERVAL 30 DAY")
GAP_OPTIONS = (
    Option("MINGAP", _GAP, "the least time between neighbouring elements"),
    Option("MAXGAP", _GAP, "the most time between neighbouring elements"),
    Option("MAXSPAN", _GAP, "the most time from the first element to the last"),
    Option("MAXSTEP", whole(1), "the most elements of the group from one of the pattern's to the next"),
)


def read_events(
    command: Command, options: Options, context: Context, with_keys: bool = False
) -> tuple[BasketInput, Limits]:
    for clause, example in (("group_by", "GROUP BY customer"), ("sequence_by", "SEQUENCE BY date")):
        if clause not in command.clauses:
            raise Error(f"sequences need a {example.rpartition(' ')[0]}", f"add one, as in {example}")
    if "measure" in command.clauses:
        raise Error("MEASURE does not apply to sequences", "leave it out", command.clauses["measure"].span)
    source = Source.of(command, options, context)
    times = source.times(command)
    kind = times.columns[0].type
    carried = Carried(times, lambda value: _as_number(value, kind), is_required=True)
    least, most, span = (_in_units(options, name, kind) for name in ("MINGAP", "MAXGAP", "MAXSPAN"))
    return BasketInput(command, options, source, carried, with_keys), Limits(least, most, span, options["MAXSTEP"])


def _as_number(value: str, kind: SqlType) -> str:
    """Whole numbers wherever the times allow, so that gaps are exact."""
    if kind.is_float:
        return f"if(isfinite({value}), {value}::DOUBLE, NULL)"
    if kind.is_small_integer and kind.id != "ubigint":
        return f"CAST({value} AS BIGINT)"
    if kind.is_number:  # DuckDB keeps a narrow decimal's product within 18 digits.
        whole = f"{value}::DECIMAL(38, {kind.scale}) * {10**kind.scale}" if kind.scale else value
        number = f"coalesce(TRY(CAST({whole} AS BIGINT)), error({literal(_TOO_MANY_DIGITS)}))"
        return f"if({value} IS NULL, NULL, {number})"
    if kind.id == "date":
        return f"if(isfinite({value}), {value} - DATE '1970-01-01', NULL)::BIGINT"
    return f"epoch_ns({value})" if kind.id == "timestamp_ns" else f"epoch_us({value})"


def _in_units(options: Options, name: str, kind: SqlType) -> float | None:
    gap: _Gap | None = options[name]
    if gap is None:
        return None
    if gap.is_elapsed != kind.is_time and kind.id != "date":
        form = "INTERVAL 30 MINUTE" if kind.is_time else "30"
        raise Error(
            f"{name} does not suit times that are {kind.sql}", f"write it as in {name} {form}", options.spans[name]
        )
    if kind.is_float:
        return float(gap.size)
    nanoseconds = {"date": _NANOSECONDS_A_DAY, "timestamp_ns": 1}.get(kind.id, 1000)
    size = gap.size / nanoseconds if gap.is_elapsed else gap.size * 10**kind.scale
    return min(math.ceil(size) if name == "MINGAP" else math.floor(size), 2**63 - 1)


def index_events(job: Job, data: BasketData, limits: Limits, keep: Array) -> tuple[Timelines, "Roots"]:
    from mql.kernels.sequences.occurrences import find_roots
    from mql.kernels.sequences.timelines import make_timelines

    assert data.carried is not None
    timelines = make_timelines(job, data.baskets, data.carried, limits, keep)
    return timelines, find_roots(job, timelines, len(keep))


def as_lists(patterns: Steps, vocabulary: Vocabulary) -> pa.Array:
    """Lists of lists of labels."""
    opens = patterns.steps & 1
    elements = list_array(np.append(np.flatnonzero(opens), len(opens)), vocabulary.labels[patterns.steps >> 1])
    return list_array(np.append(0, np.cumsum(opens))[patterns.starts], elements)


def as_steps(sequences: pa.Array, vocabulary: Vocabulary) -> Steps:
    elements = vocabulary.itemsets(sequences.flatten())
    steps = 2 * elements.items.astype(np.int64)
    steps[elements.starts[:-1]] += 1
    offsets = to_numpy(sequences.offsets)
    return Steps(elements.starts[offsets - offsets[0]], steps)
