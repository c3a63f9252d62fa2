"""The further measures, PRODUCTIVE, DISTINCT, top-k by leverage, COMPARE with HAVING, and Apriori's trace."""

from math import comb

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.families.associations.spec import FURTHER_MEASURES
from tests.families.associations import twin
from tests.families.associations.test_itemsets_and_rules import mine, terms, tunings
from tests.support.scale import little_capacity

NAMES = [name for name, _ in FURTHER_MEASURES]


@st.composite
def few_items(draw):
    kinds = draw(st.lists(st.lists(st.integers(0, 4), max_size=5), min_size=2, max_size=9))
    return [kind for kind in kinds for _ in range(draw(st.sampled_from([1, 2, 9, 20])))]


def close_to(values):
    return [value and pytest.approx(value, rel=1e-9, abs=0) for value in values]


@settings(max_examples=25)
@given(few_items(), tunings())
def test_measures_equal_the_twin(db, baskets, tuning):
    for lhs, rhs, *row in mine(db, baskets, "MINE RULES FROM b WITH SUPPORT COUNT 2 MEASURES", tuning):
        expected = twin.measures(baskets, lhs, rhs)
        assert row[8:] == close_to(expected[name] for name in NAMES)


def test_a_measure_is_a_column_only_when_it_is_named(db):
    def added(clauses):
        rows = "SELECT ['a', 'b'] AS items, 1 AS phi"
        return db.execute(f"MINE RULES FROM ({rows}) WITH SUPPORT 1 {clauses}").arrow().column_names[-2:]

    assert added("HAVING lhs != ['cosine']") == ["lhs_count", "rhs_count"]
    assert added('HAVING "Zhang" IS NULL ORDER BY jaccard') == ["jaccard", "zhang"]
    assert added("PARTITION BY phi HAVING phi = 1") == ["lhs_count", "rhs_count"]
    assert added("SIGNIFICANCE 1 ORDER BY p_value") == ["rhs_count", "p_value"]


@given(few_items(), st.sampled_from([0.05, 1]), tunings())
def test_productive_rules_equal_the_twin(db, baskets, alpha, tuning):
    found = mine(db, baskets, f"MINE PRODUCTIVE RULES FROM b WITH SUPPORT COUNT 1 SIGNIFICANCE {alpha}", tuning)
    plain = mine(db, baskets, "MINE RULES FROM b WITH SUPPORT COUNT 1")
    assert [row[:-1] for row in found] == [row for row in plain if twin.is_productive(baskets, *row[:2], alpha)]
    assert [row[-1] for row in found] == close_to(float(twin.productive_p_value(baskets, *row[:2])) for row in found)


@pytest.mark.parametrize("order", ["", "ORDER BY lift DESC, len(rhs) DESC", "ORDER BY 2 DESC", "ORDER BY ALL"])
@settings(max_examples=15)
@given(few_items(), terms(["lhs", "rhs"], ["confidence", "lift"]))
def test_distinct_keeps_the_first_rule_of_each_itemset(db, order, baskets, having):
    rest = f"RULES FROM b WITH SUPPORT COUNT 1 HAVING {having} {order}"
    firsts = {}
    for row in mine(db, baskets, f"MINE {rest}"):
        firsts.setdefault(frozenset(row[0] + row[1]), row)
    assert mine(db, baskets, f"MINE DISTINCT {rest}") == list(firsts.values())
    assert mine(db, baskets, f"MINE DISTINCT {rest} LIMIT 2") == list(firsts.values())[:2]


def test_distinct_tells_items_apart_as_the_search_does():
    baskets = "FROM (VALUES (['a', 'b']), (['A', 'b'])) t(items)"
    assert len(mql.query(f"SET default_collation = 'nocase'; MINE DISTINCT RULES {baskets} WITH SUPPORT COUNT 1")) == 2


@pytest.mark.parametrize("kind", ["", "DISTINCT", "NONREDUNDANT", "DISTINCT PRODUCTIVE"])
@given(
    few_items(),
    st.integers(0, 9),
    st.just("true") | terms(["lhs", "rhs"], ["confidence", "lift", "4 * leverage"]) | st.just("leverage > 0.05"),
    st.sampled_from(["leverage DESC", "leverage DESC, rhs", "count DESC, confidence DESC, lhs, rhs"]),
    tunings(),
)
def test_top_k_rules_are_the_first_of_all(db, kind, baskets, k, having, order, tuning):
    # No term of this HAVING can be pushed down.
    every = f"MINE {kind} RULES FROM b WITH SUPPORT COUNT 1 HAVING coalesce({having}, false) ORDER BY {order}"
    found = mine(db, baskets, f"MINE {kind} RULES FROM b HAVING {having} ORDER BY {order} LIMIT {k}", tuning)
    assert found == mine(db, baskets, every)[:k]


def test_top_k_by_leverage_needs_no_rare_itemsets():
    """Each basket has 30 items of its own, which make a billion itemsets."""
    lists = "SELECT range(100 + 30 * i, 130 + 30 * i) || if(i % 3 = 0, [1, 2], [3]) AS items FROM range(300) r(i)"
    statement = f"SET max_patterns = 1000; MINE RULES FROM ({lists})"
    for clauses in ("ORDER BY leverage DESC LIMIT 2", "HAVING leverage >= 0.2"):
        assert sorted(row[:3] for row in mql.query(f"{statement} {clauses}").fetchall()) == [
            ([1], [2], 100),
            ([2], [1], 100),
        ]
    with pytest.raises(mql.Error, match="max_patterns") as refusal:
        mql.query(f"{statement} ORDER BY leverage DESC LIMIT 3")
    assert "a lower LIMIT" in refusal.value.hint


@pytest.mark.parametrize("kind", ["", "PRODUCTIVE"])
@settings(max_examples=10)
@given(st.lists(few_items(), min_size=2, max_size=5), st.sampled_from([1 << 30, 3000]))
def test_compare_lists_everywhere_what_passes_having_anywhere(db, kind, shops, capacity):
    rows = [(shop, basket) for shop, baskets in enumerate(shops) for basket in baskets]
    db.register("t", pa.table(list(zip(*rows, strict=True)), ["shop", "items"]))
    rest = "FROM (SELECT shop, items::INT[] AS items FROM t) PARTITION BY shop WITH SUPPORT 30% MEASURES"
    having = "HAVING confidence > 0.7 AND len(rhs) = 1 AND shop != 1 AND improvement > 0"
    passing = {repr(row[1:3]) for row in db.execute(f"MINE {kind} RULES {rest} {having}").fetchall()}
    with little_capacity(capacity):
        result = db.execute(f"MINE {kind} RULES {rest} COMPARE {having}").arrow().to_pylist()
    listed = sorted((row["shop"], repr((row["lhs"], row["rhs"]))) for row in result)
    assert listed == sorted((shop, rule) for shop in range(len(shops)) for rule in passing)
    for row in result:
        given = shops[row["shop"]], row["lhs"], row["rhs"]
        expected = twin.measures(*given) | ({"p_value": float(twin.productive_p_value(*given))} if kind else {})
        assert [row[name] for name in NAMES] == close_to(expected[name] for name in NAMES)


def test_apriori_is_traced_as_in_han_and_kambers_textbook(db):
    baskets = [[1, 2, 5], [2, 4], [2, 3], [1, 2, 4], [1, 3], [2, 3], [1, 3], [1, 2, 3, 5], [1, 2, 3]]
    steps = mine(db, baskets, "EXPLAIN ANALYZE MINE ITEMSETS FROM b USING APRIORI WITH SUPPORT COUNT 2")
    lines = [row[1:3] for row in steps]
    assert ("{1, 4}: too rare, below 2", 1) in lines
    assert lines[lines.index(("6 candidates, 4 pruned, 2 frequent", 2)) + 1 :] == [
        ("{1, 2, 3}: frequent", 2),
        ("{1, 2, 5}: frequent", 2),
        ("{1, 3, 5}: pruned, since {3, 5} is not among the frequent", None),
        ("{2, 3, 4}: pruned, since {3, 4} is not among the frequent", None),
        ("{2, 3, 5}: pruned, since {3, 5} is not among the frequent", None),
        ("{2, 4, 5}: pruned, since {4, 5} is not among the frequent", None),
        ("1 candidate, 1 pruned, 0 frequent", 0),
        ("{1, 2, 3, 5}: pruned, since {1, 3, 5} is not among the frequent", None),
    ]


def test_a_large_search_is_traced_by_levels_alone(db):
    steps = mine(db, [list(range(7))], "EXPLAIN ANALYZE MINE ITEMSETS FROM b USING APRIORI WITH SUPPORT 1")
    assert [(name, rows) for name, _, rows, _ in steps[2:]] == [(f"level {at}", comb(7, at)) for at in range(1, 8)]
