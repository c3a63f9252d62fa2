"""Gaps of months and years, around the month ends and clock changes at which they do not rise with the time."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.families.sequences import twin
from tests.families.sequences.test_sequences import counted, frozen
from tests.support.scale import little_capacity, plan_of

ZONE = ZoneInfo("Europe/Berlin")
DAYS = [(1, 28), (1, 29), (1, 30), (1, 31), (2, 27), (2, 28), (3, 1), (3, 28), (3, 30), (3, 31), (4, 30)]
# In Berlin, 23:00 in UTC is the next day. No time here lands in an hour that its clocks skip.
moments = st.builds(lambda day, hour: datetime(2025, *day, hour), st.sampled_from(DAYS), st.sampled_from([4, 12, 23]))
groups = st.lists(
    st.dictionaries(moments, st.sets(st.sampled_from("ab"), min_size=1), min_size=3, max_size=7), min_size=1, max_size=3
)
gap = st.sampled_from([(1, 0), (1, 0), (2, 0), (1, 1), (1, -1)])
limits = st.fixed_dictionaries({}, optional={"mingap": gap, "maxgap": gap, "maxspan": gap}).filter(len)
KINDS = {
    "DATE": datetime.date,
    "TIMESTAMP": lambda time: time,
    "TIMESTAMP_NS": lambda time: time,
    "TIMESTAMPTZ": lambda time: time.replace(tzinfo=UTC),
}


def events(db, kind, groups, limits):
    """Registers the groups. Gives the clauses that read them, and the twin's groups and limits."""
    converted = [{KINDS[kind](time): items for time, items in group.items()} for group in groups]
    rows = [(key, at, item) for key, one in enumerate(converted) for at, items in one.items() for item in items]
    db.register("e", pa.table(dict(zip(("id", "t", "item"), zip(*rows, strict=True), strict=True))))
    db.execute(f"SET TimeZone = '{ZONE}'")
    written = " ".join(f"{name} INTERVAL '{months} months {days} days'" for name, (months, days) in limits.items())
    zone = ZONE if kind == "TIMESTAMPTZ" else None
    own = {name: twin.Months(*size, zone) for name, size in limits.items()}
    return f"OF item FROM e GROUP BY id SEQUENCE BY t::{kind} WITH {written}", converted, own


@pytest.mark.parametrize("kind", KINDS)
@given(groups, limits, st.sampled_from(["", "CLOSED", "MAXIMAL"]))
def test_sequences_equal_the_twin(db, kind, groups, limits, which):
    groups = [dict(list(group.items())[: 5 if which else 7]) for group in groups]  # The twin compares all pairs.
    clauses, groups, limits = events(db, kind, groups, limits)
    found = db.execute(f"MINE {which} SEQUENCES {clauses} SUPPORT COUNT 1")
    assert counted(found) == twin.sequences(groups, 1, which, **limits)


@given(groups, limits, st.lists(st.sampled_from(["a", "b", "ab"]).map(list), min_size=2, max_size=4))
def test_rules_and_baskets_equal_the_twin(db, groups, limits, pattern):
    clauses, groups, limits = events(db, "TIMESTAMP", groups, limits)
    rules = db.execute(
        f"SELECT lhs, rhs, count, lhs_count, rhs_count FROM (MINE RULES {clauses} SUPPORT COUNT 2 CONFIDENCE 0)"
    )
    assert {frozen(list(rule[:2])): rule[2:] for rule in rules.fetchall()} == twin.rules(groups, 2, 0, **limits)
    holders = [(key,) for key, group in enumerate(groups) if frozen(pattern) in twin.patterns_in(group, **limits)]
    assert db.execute(f"FIND BASKETS MATCHING {pattern} {clauses}").fetchall() == holders


# The deadlines are 28 February at 23:00 and at 04:00, so the later start reaches less far.
MONTH_END = [(datetime(2025, 1, 30, 23), "a"), (datetime(2025, 1, 31, 4), "a"), (datetime(2025, 2, 28, 12), "b")]


@pytest.mark.parametrize(
    ("limit", "pairs", "triples"), [("maxgap", 1, 0), ("maxspan", 1, 1), ("mingap", 1, 0)], ids=str
)
def test_an_earlier_element_may_reach_farther(db, limit, pairs, triples):
    clauses = events(db, "TIMESTAMP", [{time: {item} for time, item in MONTH_END}], {limit: (1, 0)})[0]
    found = counted(db.execute(f"MINE SEQUENCES {clauses} SUPPORT 1"))
    for pattern, count in (([["a"], ["b"]], pairs), ([["a"], ["a"], ["b"]], triples)):
        assert found.get(frozen(pattern), 0) == count
        assert len(db.execute(f"FIND BASKETS MATCHING {pattern} {clauses}").fetchall()) == count


@pytest.mark.parametrize(
    ("first", "gap", "last"),
    [
        (date(2023, 1, 1), "1 YEAR", date(2024, 1, 1)),
        (date(2024, 2, 29), "1 YEAR", date(2025, 2, 28)),
        (date(1960, 1, 31), "1 MONTH", date(1960, 2, 29)),
        (date(2023, 7, 1), "1 QUARTER", date(2023, 10, 1)),
        (date(2023, 1, 1), "30 DAY", date(2023, 1, 31)),
    ],
)
def test_the_bound_is_the_calendars_day(db, first, gap, last):
    rows = [(step, *event) for step in (-1, 0, 1) for event in ((first, "a"), (last + timedelta(step), "b"))]
    db.register("e", pa.table(dict(zip(("id", "t", "item"), zip(*rows, strict=True), strict=True))))
    for kind in ("DATE", "TIMESTAMP_S", "TIMESTAMP_NS", "TIMESTAMPTZ"):
        find = f"FIND BASKETS MATCHING [['a'], ['b']] OF item FROM e GROUP BY id SEQUENCE BY t::{kind} WITH "
        assert db.execute(f"{find} MAXGAP INTERVAL {gap}").fetchall() == [(-1,), (0,)]
        assert db.execute(f"{find} MINGAP INTERVAL {gap}").fetchall() == [(0,), (1,)]
        assert len(db.execute(f"{find} MAXSPAN INTERVAL 290000 YEAR").fetchall()) == 3


# Each group has an a, and a b at an hour around a month later.
PAIRS = """
SELECT i AS id, unnest([start, start + to_hours(660 + i * 7 % 100)]) AS t, unnest(['a', 'b']) AS item
FROM (SELECT i, TIMESTAMPTZ '2025-01-01' + to_hours(i) AS start FROM range(8000) r(i))"""
WITHIN_A_MONTH = (
    "SELECT count(*) FROM (FROM here a JOIN here b USING (id) WHERE a.t < b.t AND b.t <= a.t + INTERVAL 1 MONTH)"
)
COUNT = "MINE SEQUENCES OF item FROM {} GROUP BY id SEQUENCE BY t WITH SUPPORT 0.1 MAXGAP INTERVAL 1 MONTH HAVING len(sequence) = 2"


def test_a_month_in_shards_is_that_of_sql(db):
    db.execute(f"SET TimeZone = '{ZONE}'; CREATE TABLE here AS {PAIRS}")
    with little_capacity(300_000):
        assert "shards" in plan_of(db, COUNT.format("here"))
        assert db.execute(COUNT.format("here")).fetchall()[0][1:2] == db.execute(WITHIN_A_MONTH).fetchall()[0]


def test_a_month_on_spark_is_that_of_sql(db, twice):
    db.execute(f"SET TimeZone = '{ZONE}'")
    twice(PAIRS)
    with little_capacity(300_000):
        assert db.execute(COUNT.format("there")).fetchall()[0][1:2] == db.execute(WITHIN_A_MONTH).fetchall()[0]


def test_a_gap_may_be_a_timedelta(db):
    rows = "(VALUES (1, DATE '2025-01-01', 'a'), (1, DATE '2025-01-03', 'b')) t(k, day, item)"
    statement = f"MINE SEQUENCES FROM {rows} GROUP BY k SEQUENCE BY day WITH SUPPORT 1 MAXGAP $gap"
    assert [len(db.execute(statement, {"gap": timedelta(hours=hours)})) for hours in (47, 48)] == [2, 3]
