"""Searches by value against a filter over all itemsets, and against the definition."""

import math
import random
from contextlib import ExitStack
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.execution.dataset import Dataset
from mql.kernels.itemsets import utility
from tests.families.associations import twin
from tests.support.scale import little_capacity, outcome

few = settings(max_examples=settings.default.max_examples // 3)
NAMES = "abcdefg"
# `c` lies under two categories that do not exclude each other, so they share its rows.
EDGES = "(VALUES ('a', 'X'), ('b', 'X'), ('c', 'X'), ('c', 'Y'), ('d', 'Y'), ('Y', 'Z'), ('e', 'Z'))"
SOURCES = [
    "OF item FROM t GROUP BY id",
    "OF item FROM t GROUP BY id",
    f"OF item FROM t GROUP BY id USING HIERARCHY {EDGES}",
    "OF [item, other] FROM t GROUP BY id",
    "OF item, other, shop::VARCHAR AS place FROM t",
]
AMOUNTS = [
    (pa.int64(), [1, 2, 3, 7, 20]),
    (pa.int64(), [-9, -2, 0, 1, 2, 5, 12, None]),
    (pa.int64(), [-3, -1]),
    (pa.float64(), [0.1, 0.2, 0.3, 0.7, -0.1, 2.5]),
    (pa.float64(), [0.1, 1, 3, 5, -2, 1e17, -1e17, None]),
    (pa.float64(), [1, 2, 3, 4, -1, 0.5, math.nan, math.inf, -math.inf, 1e308]),
]
TERMS = ["len(items) >= 2", "len(items) <= 2", "len(items) BETWEEN 2 AND 3", "len(items) >= 4", "count >= 2"]
TERMS += ["'a' IN items", "'b' NOT IN items", "'c' IN items", "count % 2 = 1"]
RULE_TERMS = ["len(lhs) = 1", "len(rhs) = 1", "confidence >= 0.6", "'a' IN lhs", "rhs = ['b']", "count >= 2"]


@st.composite
def sales(draw):
    kind, amounts = draw(st.sampled_from(AMOUNTS))
    chance = random.Random(draw(st.integers(0, 10**6)))
    kinds = [chance.choices([*NAMES, None], k=chance.randint(1, 7)) for _ in range(chance.randint(1, 8))]
    rows = [(at, item) for at in range(chance.randint(1, 16)) for item in chance.choice(kinds)]
    return pa.table(
        {
            "id": [at for at, _ in rows],
            "shop": [at % 5 for at, _ in rows],
            "item": pa.array([item for _, item in rows], pa.string()),
            "other": chance.choices("abh", k=len(rows)),
            "amount": pa.array(chance.choices(amounts, k=len(rows)), kind),
        }
    )


@st.composite
def questions(draw, terms=TERMS):
    """The terms of HAVING, and what follows them."""
    bound = f"value {draw(st.sampled_from(['>=', '>']))} {draw(st.sampled_from([-4, 0, 0.3, 0.6, 3, 10, 25, 60]))}"
    limit = f"LIMIT {draw(st.integers(1, 12))}"
    bounds, rest = draw(
        st.sampled_from(
            [
                ([bound], ""),
                ([bound], limit),
                ([], f"ORDER BY value DESC {limit}"),
                ([bound], f"ORDER BY value DESC, count {limit} OFFSET 1"),
            ]
        )
    )
    return " AND ".join([*bounds, *draw(st.lists(st.sampled_from(terms), max_size=2))]) or "true", rest


tunings = st.fixed_dictionaries(
    {
        "INITIAL_CAPACITY": st.sampled_from([1, 4096]),
        "STEPS_A_CALL": st.sampled_from([50, 10**6]),
        "SEEDING_STEPS": st.sampled_from([0, 100, 10**6]),
        "SEEDING_STEPS_AN_ENTRY": st.just(0),
        "ENTRIES_A_TASK": st.sampled_from([1, 4096]),
    }
)


def rows_of(db, statement):
    return repr(db.execute(statement).fetchall())  # So that NaN equals NaN.


def filtered(db, statement, having, rest):
    """The rows that the question picks from all, which are listed by count."""
    every = db.execute(f"{statement} WITH SUPPORT COUNT 1").arrow()
    db.register("every", every.append_column("place", pa.array(range(len(every)), pa.int64())))
    order, word, cut = rest.partition("LIMIT")
    order = f"{order}, place" if order else "ORDER BY place"
    return rows_of(db, f"SELECT * EXCLUDE place FROM every WHERE {having} {order} {word} {cut}")


@given(sales(), st.integers(-3, 30))
@few
def test_itemsets_equal_the_twin(db, table, least):
    db.register("t", table)
    baskets = {}
    for row in table.to_pylist():
        baskets.setdefault(row["id"], []).append(
            ({row["item"], row["other"]} - {None}, len(row["other"]) - row["shop"])
        )
    every = twin.itemsets([set().union(*(own for own, _ in rows)) for rows in baskets.values()], 1)
    expected = [(*row, twin.count_and_worth(baskets.values(), row[0])[1]) for row in every]
    statement = f"MINE ITEMSETS OF [item, other] FROM t GROUP BY id MEASURE 1 - shop HAVING value >= {least}"
    assert db.execute(statement).fetchall() == [row for row in expected if row[3] >= least]


@pytest.mark.parametrize("kind", ["", "CLOSED"])
@given(sales(), st.sampled_from(SOURCES), questions(), tunings, st.integers(1, 2))
def test_itemsets_equal_a_filter(db, kind, table, source, question, tuning, threads):
    db.register("t", table)
    db.execute(f"SET threads = {threads}")
    statement = f"MINE {kind} ITEMSETS {source} MEASURE amount"
    with mock.patch.multiple(utility, **tuning):
        found = rows_of(db, "{} HAVING {} {}".format(statement, *question))
    assert found == filtered(db, statement, *question)


@given(sales(), st.sampled_from(["", "NONREDUNDANT"]), st.sampled_from(SOURCES[1:4]), questions(RULE_TERMS))
@few
def test_rules_equal_a_filter(db, table, kind, source, question):
    db.register("t", table)
    statement, (having, rest) = f"MINE {kind} RULES {source} MEASURE amount", question
    if rest.startswith("LIMIT"):  # These come by count, and not in the order of all rules.
        expected = rows_of(db, f"{statement} HAVING {having.replace('value', 'value + 0')} {rest}")
    else:
        expected = filtered(db, statement, having, rest)
    assert rows_of(db, f"{statement} HAVING {having} {rest}") == expected


@given(
    sales(), st.sampled_from(["ITEMSETS", "CLOSED ITEMSETS", "RULES"]), st.sampled_from(SOURCES[1:3]), st.integers(0, 9)
)
@few
def test_partitions_equal_a_filter(db, table, kind, source, least):
    db.register("t", table)
    statement = f"MINE {kind} {source} PARTITION BY shop MEASURE amount"
    assert rows_of(db, f"{statement} HAVING value >= {least}") == filtered(db, statement, f"value >= {least}", "")
    pushed, unpushed = (
        f"{statement} WITH SUPPORT COUNT 1 COMPARE HAVING {v} >= {least}" for v in ("value", "value + 0")
    )
    assert rows_of(db, pushed) == rows_of(db, unpushed)


@given(sales(), st.sampled_from(["", "CLOSED"]), st.sampled_from(SOURCES[1:4]), questions(), st.integers(0, 2))
@few
def test_shards_equal_memory(db, table, kind, source, question, refusals):
    db.register("t", table)
    statement = "MINE {} ITEMSETS {} MEASURE amount HAVING {} {}".format(kind, source, *question)
    expected, answers = repr(outcome(db, statement)), iter([False] * refusals)
    with ExitStack() as patches:
        patches.enter_context(little_capacity(max(100 * len(table), 1500)))
        patches.enter_context(mock.patch.object(Dataset, "can_coalesce", lambda *_: next(answers, refusals < 2)))
        assert repr(outcome(db, statement)) == expected


LONG = "OF item FROM (SELECT 0 AS id, range AS item FROM range(300) UNION ALL FROM (VALUES (1, 7), (1, 8))) GROUP BY id"


def test_a_long_basket_is_not_listed(db):
    def values(kind, rest):
        return [row[3] for row in db.execute(f"MINE {kind} ITEMSETS {LONG} MEASURE item + 1 {rest}").fetchall()]

    assert values("", "ORDER BY value DESC LIMIT 3") == [45150, 45149, 45148]
    assert values("", "HAVING len(items) <= 3 ORDER BY value DESC LIMIT 2") == [897, 896]
    assert values("CLOSED", "HAVING value >= 1") == [34, 45150]
    assert values("", "HAVING value >= 1 LIMIT 4") == [16, 18, 34, 1]
    assert values("", "WITH SUPPORT COUNT 2 HAVING value >= 17") == [18, 34]


def test_too_many_are_refused(db):
    db.execute("SET max_patterns = 1000")
    with pytest.raises(mql.Error, match="more than 1,000 itemsets") as caught:
        db.execute(f"MINE ITEMSETS {LONG} MEASURE 1 HAVING value >= 20")
    assert "a higher bound on value" in caught.value.hint


def test_too_long_a_search_is_refused_unless_the_count_bounds_it(db):
    with mock.patch.multiple(utility, STEPS_A_PATTERN=0, STEPS_AN_ENTRY=0):
        with pytest.raises(mql.Error, match="come near the value"):
            db.execute(f"MINE ITEMSETS {LONG} MEASURE 1 HAVING value >= 299")
        assert len(db.execute(f"MINE ITEMSETS {LONG} MEASURE 1 WITH SUPPORT COUNT 2 HAVING value >= 3").fetchall()) == 1
