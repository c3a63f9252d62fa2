"""Small partitions are searched for patterns together. The result must be what searching each alone gives."""

from contextlib import nullcontext

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.mining.patterns import small_partitions
from tests.support.scale import little_capacity, plan_of

LINES = st.lists(
    st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 2), st.sampled_from([*"abcde", None])),
    min_size=10,
    max_size=70,
)
PATTERNS = {
    "ITEMSETS": ["len(items) > 1", "'a' IN items", "'b' NOT IN items", "support > 0.6"],
    "CLOSED ITEMSETS": ["len(items) < 3", "'a' IN items", "'b' NOT IN items"],
    "MAXIMAL ITEMSETS": ["count > 1", "'a' IN items"],
    "RULES": ["lift > 1", "rhs = ['a']", "confidence > 0.5 AND len(lhs) = 1"],
    "RULES MEASURE step": [],
    "NONREDUNDANT RULES": ["rhs = ['a']", "count > 1"],
    "SEQUENCES SEQUENCE BY step": ["'a' IN flatten(sequence)", "len(sequence) > 1"],
    "CLOSED SEQUENCES SEQUENCE BY step": [],
    "RULES SEQUENCE BY step": ["lift > 1", "'a' NOT IN rhs"],
}
HIERARCHY = "USING HIERARCHY (VALUES ('a', 'x'), ('b', 'x'), ('c', 'y')) h(item, category)"


@pytest.mark.parametrize("pattern", PATTERNS)
@given(LINES, st.data(), st.sampled_from(["", "COMPARE"]), st.sampled_from(["", "", HIERARCHY]))
def test_together_or_alone(db, pattern, lines, data, compare, hierarchy):
    db.register("t", pa.table(list(zip(*lines, strict=True)), ["shop", "basket", "step", "item"]))
    having = data.draw(st.sampled_from(["true", *PATTERNS[pattern]]))
    statement = (
        f"MINE {pattern} OF item::VARCHAR FROM t GROUP BY basket PARTITION BY shop {hierarchy} "
        f"WITH SUPPORT 50% {compare} HAVING {having}"
    )
    results = []
    for most in (data.draw(st.sampled_from([8, 1000])), -1):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(small_partitions, "_FEWEST_JOINED", 1)
            patch.setattr(small_partitions, "_MOST_ENTRIES_JOINED", most)
            results.append(db.execute(statement))
    assert repr(results[0].fetchall()) == repr(results[1].fetchall())
    assert results[0].notes == results[1].notes


@pytest.mark.parametrize(
    "statement",
    [
        "MINE RULES {} WITH SUPPORT 30% SIGNIFICANCE 1 HAVING count >= 3",
        "MINE RULES {} WITH SUPPORT 30% SIGNIFICANCE 1",
        "MINE NONREDUNDANT RULES {} USING APRIORI WITH SUPPORT 30%",
        "MINE DISTINCT PRODUCTIVE RULES {} WITH SUPPORT 30% SIGNIFICANCE 1 MEASURES",
        "MINE ITEMSETS MEASURE item {} WITH SUPPORT 50% COMPARE",
    ],
)
@pytest.mark.parametrize("in_shards", [False, True])
def test_tests_and_shards_of_small_partitions(db, statement, in_shards, monkeypatch):
    lines = "FROM range(40) a(shop), range(24) b(basket), range(4) c(item)"
    held = "basket < 12 + shop % 13 AND basket // (1 + item // 2) % 2 = 0 AND (basket + 3 * item + shop) % 17 > 0"
    text = statement.format(f"OF item FROM (SELECT * {lines} WHERE {held}) GROUP BY basket PARTITION BY shop")
    with monkeypatch.context() as patch:
        patch.setattr(small_partitions, "_MOST_ENTRIES_JOINED", -1)
        alone = db.execute(text).fetchall()
    assert len(alone) > 10
    with little_capacity(30_000) if in_shards else nullcontext():
        assert ("shards on disk" in plan_of(db, text)) == in_shards
        assert db.execute(text).fetchall() == alone


def test_having_still_keeps_a_search_within_max_patterns():
    lines = "SELECT i // 10 AS shop, 1 AS basket, i % 10 AS item FROM range(50) r(i)"
    statement = f"SET max_patterns = 100; MINE ITEMSETS FROM ({lines}) GROUP BY basket PARTITION BY shop WITH SUPPORT 1"
    assert len(mql.query(f"{statement} HAVING {' AND '.join(f'{item} NOT IN items' for item in range(7))}")) == 5 * 7
    with pytest.raises(mql.Error, match="in a partition of 1 basket, SUPPORT is a count of 1"):
        mql.query(statement)


def test_max_patterns_bounds_the_itemsets_behind_rules_for_each_partition_alone():
    lines = "FROM range(100) a(shop), range(60) b(basket), range(3) c(item) WHERE basket % 3 = item OR basket < 15"
    rest = f"OF item FROM ({lines}) GROUP BY basket PARTITION BY shop WITH SUPPORT 20%"
    assert len(mql.query(f"SET max_patterns = 500; MINE RULES {rest} CONFIDENCE 0.9")) == 300
    with pytest.raises(mql.Error) as refusal:
        mql.query(f"SET max_patterns = 500; MINE ITEMSETS {rest}")
    assert "MAXIMAL" in refusal.value.hint
    assert "LIMIT" not in refusal.value.hint
    assert len(mql.query(f"SET max_patterns = 500; MINE MAXIMAL ITEMSETS {rest}")) == 100
