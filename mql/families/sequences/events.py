"""Timed items as a statement's input, and the limits on the gaps between them."""

import math
import threading
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import defined, from_numpy, list_array, to_numpy
from mql.data.database import Database
from mql.data.query import literal
from mql.data.types import DOUBLE, SqlType
from mql.errors import Error
from mql.families.sequences.spec import Gap
from mql.inputs.baskets.dataset import BasketBlock
from mql.inputs.baskets.input import BasketInput, Carried
from mql.inputs.baskets.items import ItemVocabulary
from mql.inputs.source import Source
from mql.kernels.job import Array, Job
from mql.kernels.sequences.model import GapLimit, GapLimits, NestedLists, StepLists, Timelines
from mql.syntax.tree import Command

if TYPE_CHECKING:
    from mql.kernels.sequences.timelines import Roots

_NANOSECONDS_A_DAY = 86_400 * 10**9
_LONGEST, _WIDEST_GAP = 2**63 - 1, 2**64 - 1
_INTERVAL = SqlType("interval", "INTERVAL")
_ARROW_INTERVAL = np.dtype([("months", np.int32), ("days", np.int32), ("nanoseconds", np.int64)])
_ZONE_LOCK = threading.Lock()
_TOO_MANY_DIGITS = "a time has more than 18 digits; in SEQUENCE BY, round it, subtract a start, or cast it to DOUBLE"


def read_events(
    command: Command, options: Options, context: Context, with_keys: bool = False
) -> tuple[BasketInput, GapLimits, SqlType]:
    """The input, the limits in the units of its times, and the type of those."""
    for clause, example in (("group_by", "GROUP BY customer"), ("sequence_by", "SEQUENCE BY date")):
        if clause not in command.clauses:
            raise Error(f"sequences need a {example.rpartition(' ')[0]}", f"add one, as in {example}")
    source = Source.of(command, options, context)
    times = source.times(command)
    kind = times.columns[0].type
    carried = Carried(times, lambda value: _as_number(value, kind), is_required=True)
    least, most, span = (_in_units(options, name, kind, context) for name in ("MINGAP", "MAXGAP", "MAXSPAN"))
    limits = GapLimits(least, most, span, options["MAXSTEP"])
    return BasketInput(command, options, source, carried, with_keys), limits, kind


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


def duration_type(kind: SqlType) -> SqlType:
    return _INTERVAL if kind.is_time and kind.id != "date" else DOUBLE


def as_duration(lower: Array, upper: Array, is_known: Array, kind: SqlType) -> pa.Array:
    """The means of two differences of times, which come as uint64: for floating-point times, as a double's bits."""
    if duration_type(kind) == DOUBLE:
        low, high = (
            np.where(is_known, own.view(np.float64) if kind.is_float else own, np.nan) for own in (lower, upper)
        )
        return defined(np.where(low == high, low, low / 2 + high / 2) / 10.0**kind.scale)
    microseconds = (lower + (upper - lower) // 2) // (1000 if kind.id == "timestamp_ns" else 1) * is_known
    intervals = np.zeros(len(lower), _ARROW_INTERVAL)
    intervals["days"], rest = np.divmod(microseconds, _NANOSECONDS_A_DAY // 1000)
    intervals["nanoseconds"] = rest * 1000
    buffers = [from_numpy(is_known).buffers()[1], pa.py_buffer(intervals.view(np.int64))]
    return pa.Array.from_buffers(pa.month_day_nano_interval(), len(intervals), buffers)


def _in_units(options: Options, name: str, kind: SqlType, context: Context) -> GapLimit | None:
    gap: Gap | None = options[name]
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
    months = gap.months if kind.is_dated else 0
    size = (gap.size - months * 30 * _NANOSECONDS_A_DAY) / nanoseconds if gap.is_elapsed else gap.size * 10**kind.scale
    rest = max(math.ceil(size) if name == "MINGAP" else math.floor(size), -_LONGEST)
    if not months:
        return min(rest, _WIDEST_GAP)
    rest = min(rest, _LONGEST)
    if kind.id != "timestamp with time zone":
        return partial(_calendar_gaps, months, rest, _NANOSECONDS_A_DAY // nanoseconds)
    ((zone, calendar),) = context.database.fetch("SELECT current_setting('TimeZone'), current_setting('Calendar')")
    return partial(_zoned_gaps, months, rest, zone, calendar)


def _calendar_gaps(months: int, rest: int, units_a_day: int, times: Array) -> Array:
    """How long it is from each time to the same day so many months on, or that month's last; and then the rest."""
    days = (times // units_a_day).astype("M8[D]")
    month = days.astype("M8[M]")
    first, next_first = ((month + np.timedelta64(more, "M")).astype("M8[D]") for more in (months, months + 1))
    later = np.minimum(first + (days - month), next_first - np.timedelta64(1, "D"))
    most = (_LONGEST - max(rest, 0)) // units_a_day
    return (later - days).astype(np.int64).clip(-most, most) * units_a_day + rest


def _zoned_gaps(months: int, rest: int, zone: str, calendar: str, times: Array) -> Array:
    """The same on a zone's clocks. DuckDB is asked, so that they change just when they do in SQL."""
    later = f"epoch_us(make_timestamptz(t) + to_months({months}))"
    with _ZONE_LOCK:
        database = _zone_database()
        database.fetch(f"SET TimeZone = {literal(zone)}; SET Calendar = {literal(calendar)}")
        database.register("times", pa.Table.from_arrays([from_numpy(times)], ["t"]))
        try:
            gaps = database.run(f"SELECT coalesce(TRY({later} - t + {rest}), {_LONGEST}) FROM times")
        finally:
            database.unregister("times")
    return np.require(to_numpy(gaps.table.column(0)), np.int64, "W")


@cache
def _zone_database() -> Database:
    """A database of its own, since the statement's may be busy reading blocks, or on another machine."""
    database = Database(None, read_only=False, sandbox=False)
    database.spill_folder().rmdir()  # It is never closed, so nothing else would remove that.
    database.fetch("SET temp_directory = ''; SET threads = 1")
    return database


def index_events(job: Job, data: BasketBlock, limits: GapLimits, keep: Array) -> tuple[Timelines, "Roots"]:
    from mql.kernels.sequences.timelines import make_timelines

    assert data.carried is not None
    return make_timelines(job, data.baskets, data.carried, limits, keep)


def as_lists(patterns: NestedLists) -> pa.Array:
    return list_array(patterns.starts, list_array(patterns.element_starts, patterns.items))


def as_steps(sequences: pa.Array, vocabulary: ItemVocabulary) -> StepLists:
    offsets = to_numpy(sequences.offsets)
    return NestedLists(offsets - offsets[0], *vocabulary.itemsets(sequences.flatten())).as_steps()
