"""The rate, the delay and the lift under limits, against a twin that tries every occurrence."""

from datetime import timedelta
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mql.kernels.sequences import followers
from tests.families.associations.test_shards import assert_same_in_shards, few
from tests.families.sequences import test_calendar_gaps as calendar
from tests.families.sequences import twin
from tests.families.sequences.test_sequences import events, group, groups, limits
from tests.support.scale import little_capacity, plan_of

MEASURED = "SELECT lhs, rhs, rate, lift, delay FROM (MINE RULES {} MEASURES)"


def assert_as_the_twin(rows, groups, limits):
    for lhs, rhs, rate, lift, delay in rows[:: len(rows) // 40 + 1]:
        wanted = twin.rate_lift_and_delay(groups, lhs, rhs, **limits)
        assert (rate, lift if limits else wanted[1], delay) == wanted, (lhs, rhs)


@given(groups, limits, st.integers(1, 2), st.sampled_from([2, 1 << 16]))
def test_measures_equal_the_twin(db, groups, limits, count, capacity):
    with mock.patch.multiple(followers, INITIAL_CAPACITY=capacity, MOST_DELAYS=8 * capacity):
        rows = db.execute(MEASURED.format(f"{events(db, groups, limits)} SUPPORT COUNT {count}")).fetchall()
    assert_as_the_twin(rows, groups, limits)


@given(calendar.groups, calendar.limits)
def test_measures_under_months_equal_the_twin(db, groups, limits):
    clauses, groups, limits = calendar.events(db, "TIMESTAMP", groups, limits)
    rows = db.execute(MEASURED.format(f"{clauses} SUPPORT COUNT 1")).fetchall()
    assert_as_the_twin([row for row in rows if len(row[0]) <= 2], groups, limits)


@given(st.lists(group, min_size=5, max_size=10), limits, st.sampled_from([2, 5]), st.sampled_from(["", "COMPARE"]))
@few
def test_each_partition_has_its_own_base_rate(db, groups, limits, parts, compare):
    clauses = f"PARTITION BY id % {parts} AS p {events(db, groups, limits)} SUPPORT COUNT 1 {compare}"
    rows = db.execute(MEASURED.replace("lhs", "p, lhs").format(clauses)).fetchall()
    for part in range(parts):
        assert_as_the_twin([row[1:] for row in rows if row[0] == part], groups[part::parts], limits)


@given(groups, limits)
@few
def test_an_ancestor_follows_wherever_its_items_do(db, groups, limits):
    clauses = f"USING HIERARCHY (VALUES ('a', 'x'), ('b', 'x')) {events(db, groups, limits)} SUPPORT COUNT 2"
    extended = [{at: items | ({"x"} if items - {"c"} else set()) for at, items in one.items()} for one in groups]
    assert_as_the_twin(db.execute(MEASURED.format(clauses)).fetchall(), extended, limits)


@given(groups, limits, st.sampled_from(["lift >= 1.5", "lift > 2", "rate < 1", "delay >= 2"]), st.integers(1, 4))
@few
def test_a_bound_on_a_measure_equals_a_filter(db, groups, limits, having, k):
    statement = f"MINE RULES {events(db, groups, limits)} MEASURES"
    every = db.execute(f"FROM ({statement} SUPPORT COUNT 1) WHERE {having}").fetchall()
    assert db.execute(f"{statement} SUPPORT COUNT 1 HAVING {having}").fetchall() == every
    first = db.execute(f"{statement} HAVING {having} LIMIT {k}").fetchall()
    assert [row[2] for row in first] == sorted((row[2] for row in every), reverse=True)[:k]
    assert all(row in every for row in first)


@given(st.lists(group, min_size=4, max_size=12), limits, st.sampled_from(["t", "t * t * 7", "t / 3"]))
@few
def test_shards_give_the_same_medians(db, groups, limits, time):
    statement = f"MINE RULES {events(db, groups, limits, time)} SUPPORT COUNT 2 MEASURES HAVING len(lhs) = 1"
    assert_same_in_shards(db, statement, 50 * sum(map(len, groups)), "counted")


@pytest.mark.parametrize(
    ("time", "delay"),
    [
        ("t - 9", 2.5),
        ("t * 0.01", 0.025),
        ("t / 4", 0.625),
        ("(t - 2) * 4000000000000000000::HUGEINT", 1e19),
        ("DATE '2020-02-28' + t", 2.5),
        ("TIMESTAMP '2020-01-01' + to_hours(10 * t)", timedelta(hours=25)),
        ("(TIMESTAMP '2020-01-01' + to_seconds(t))::TIMESTAMP_NS", timedelta(seconds=2.5)),
        ("TIMESTAMPTZ '2020-01-01' + to_minutes(t)", timedelta(seconds=150)),
        ("TIME '10:00' + to_minutes(t)", timedelta(seconds=150)),
        ("to_days(t)", timedelta(days=2.5)),
    ],
)
def test_the_delay_is_in_the_unit_of_the_times(db, time, delay):
    rows = "(VALUES (1, 0, 'a'), (1, 1, 'b'), (2, 0, 'a'), (2, 4, 'b')) AS v(id, t, item)"
    found = db.execute(f"MINE RULES OF item FROM {rows} GROUP BY id SEQUENCE BY {time} WITH SUPPORT 1 ORDER BY delay")
    assert [row[-1] for row in found.fetchall()] == [delay]


def test_a_planted_effect_shows_in_the_lift(db):
    """One visit in ten has a b, but one in five of those just after an a."""
    draws = np.random.default_rng(1).random((2, 1000, 30))
    has_a = draws[0] < 0.05
    has_b = draws[1] < np.where(np.roll(has_a, 1, axis=1), 0.2, 0.095)
    visits = {"a": np.nonzero(has_a), "b": np.nonzero(has_b), "c": np.nonzero(~has_a & ~has_b)}
    items = [item for item, (ids, _) in visits.items() for _ in ids]
    ids, days = np.concatenate(list(visits.values()), axis=1)
    db.register("e", pa.table({"id": ids, "day": days, "item": items}))
    ((lift, rate, delay, by_groups),) = db.execute(
        "SELECT lift, rate, delay, confidence / (rhs_count / 1000) FROM (MINE RULES FROM e GROUP BY id SEQUENCE BY day "
        "WITH SUPPORT 10% MAXGAP 1 MEASURES HAVING len(lhs) = 1 AND lhs = [['a']] AND rhs = ['b'])"
    ).fetchall()
    assert (lift, rate, delay) == (pytest.approx(2, abs=0.2), pytest.approx(0.2, abs=0.02), 1)
    assert by_groups < 0.5


@pytest.mark.parametrize(
    ("limits", "third", "unknown"),
    [
        ({}, {0: {"c"}}, ""),
        ({}, {0: {"b"}, 1: {"a"}}, "odds_ratio relative_risk phi chi_squared p_value"),
        (
            {"maxgap": 9},
            {0: {"c"}},
            "leverage conviction jaccard imbalance certainty odds_ratio relative_risk phi chi_squared zhang p_value",
        ),
    ],
)
def test_measures_that_would_mislead_are_null(db, limits, third, unknown):
    groups = [{0: {"a"}, 1: {"b"}}, {0: {"a"}}, third, {0: {"b"}}]
    found = db.execute(f"MINE RULES {events(db, groups, limits)} SUPPORT COUNT 1 MEASURES HAVING rhs = ['b']")
    (row,) = found.df().to_dict("records")
    assert [name for name, value in row.items() if value != value] == unknown.split()


VISITS = """
SELECT i % 500 AS id, TIMESTAMP '2025-01-01' + to_seconds(i * i * 7919 % 5000011) AS t, i * i % 7 AS item
FROM range(6000) r(i)"""
RULES = "MINE RULES FROM {} GROUP BY id SEQUENCE BY t WITH SUPPORT 0.3 MAXGAP INTERVAL 5 DAY MEASURES"


def test_medians_on_spark_are_exact(db, twice):
    twice(VISITS)
    expected = db.execute(RULES.format("here")).fetchall()
    with little_capacity(200_000):
        assert db.execute(RULES.format("there")).fetchall() == expected
        assert "shards" in plan_of(db, RULES.format("here"))
    assert expected


@pytest.mark.parametrize(
    ("limit", "is_met"), [("MAXGAP 5", False), ("MAXSPAN 5", False), ("MINGAP 5", True), ("MAXGAP 1e30", True)]
)
def test_a_gap_may_need_all_64_bits(db, limit, is_met):
    source = f"(VALUES (1, 'a', {-(2**62) - 9}), (1, 'b', {2**62 + 9})) t(who, item, time)"
    rules = db.execute(f"MINE RULES FROM {source} GROUP BY who SEQUENCE BY time WITH SUPPORT 1 {limit}")
    assert len(rules.fetchall()) == is_met
