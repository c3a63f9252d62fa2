"""The miners against their twins, with each optimisation on and off."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.kernels.fisher import p_values
from mql.kernels.itemsets import apriori, depth_first, index, listing, rules, subsets
from mql.mining.patterns.measures import strongest_first
from tests.families.associations import twin

ITEMS = range(7)
items = st.sampled_from([*ITEMS, 99])
methods = st.sampled_from(["", "USING APRIORI"])
operators = st.sampled_from(["<", "<=", "=", ">=", ">"])


@st.composite
def basket_lists(draw):
    """A few kinds of basket, each repeated, so that ties, perfect extensions and several words all occur."""
    kinds = draw(st.lists(st.lists(st.sampled_from([*ITEMS, None]), max_size=9), max_size=12))
    everywhere = draw(st.lists(st.sampled_from(ITEMS), max_size=1))
    baskets = [kind + everywhere for kind in kinds for _ in range(draw(st.sampled_from([1, 1, 1, 2, 3, 40, 150])))]
    random.Random(draw(st.integers(0, 9))).shuffle(baskets)
    return baskets


def terms(lists, measures):
    side = st.sampled_from(lists)
    term = st.one_of(
        st.builds("len({}) {} {}".format, side, operators, st.sampled_from([1, 2, 2.5, 3, 4])),
        st.builds("len({}) BETWEEN 2 AND 3".format, side),
        st.builds("{} {} {}".format, items, st.sampled_from(["IN", "NOT IN"]), side),
        st.builds("{} = {}".format, side, st.lists(items, min_size=1, max_size=2)),
        st.builds("count {} {}".format, operators, st.integers(1, 5)),
        st.builds("{2} {1} {0}".format, st.sampled_from(measures), operators, st.sampled_from([0.25, 0.5, 1])),
        st.builds("({0}[1] = 1 OR len({0}) = 2)".format, side),
    )
    return st.lists(term, min_size=1, max_size=3).map(" AND ".join)


@st.composite
def tunings(draw):
    """Settings that force each way of working on inputs this small."""
    return {
        (depth_first, "DENSE_SHARE"): draw(st.sampled_from([0, 2])),
        (depth_first, "INITIAL_CAPACITY"): draw(st.sampled_from([2, 4096])),
        (depth_first, "WORDS_PER_ITEM"): draw(st.sampled_from([0, 1, 10**6])),
        (depth_first, "LEAST_LAZY_WIDTH"): draw(st.sampled_from([1, 10**6])),
        (depth_first, "READS_PER_LOOK_UP"): draw(st.sampled_from([0, 10**6])),
        (depth_first, "ONES_A_WORD"): draw(st.sampled_from([0, 4, 100])),
        (index, "LONG_SHIFT"): draw(st.sampled_from([1, 2, 10])),
        (index, "BASKETS_PER_TASK"): draw(st.sampled_from([64, 1024])),
        (listing, "NODES_PER_TASK"): draw(st.sampled_from([1, 4096])),
        (index, "WORDS"): draw(st.sampled_from([4, 64])),
        (apriori, "CANDIDATES_AT_ONCE"): draw(st.sampled_from([3, 1000])),
        (rules, "RULES_AT_ONCE"): draw(st.sampled_from([3, 1000])),
        "threads": draw(st.sampled_from([1, 2])),
    }


def mine(db, baskets, statement, tuning=None):
    tuning = dict(tuning or {})
    db.execute(f"SET threads = {tuning.pop('threads', 2)}")
    db.register("b", pa.table({"items": pa.array(baskets, pa.list_(pa.int32()))}))
    with pytest.MonkeyPatch.context() as patch:
        for (module, name), value in tuning.items():
            patch.setattr(module, name, value)
        return db.execute(statement).fetchall()


@pytest.mark.parametrize("kind", ["", "CLOSED", "MAXIMAL"])
@given(basket_lists(), st.integers(1, 5), methods, tunings())
def test_itemsets_equal_the_twin_in_order(db, kind, baskets, count, method, tuning):
    found = mine(db, baskets, f"MINE {kind} ITEMSETS FROM b {method} WITH SUPPORT COUNT {count}", tuning)
    assert found == twin.itemsets(baskets, count, kind)


@pytest.mark.parametrize("kind", ["", "CLOSED", "MAXIMAL"])
@given(basket_lists(), st.integers(1, 3), terms(["items"], ["support"]), methods, tunings())
def test_pushed_itemset_terms_equal_a_filter(db, kind, baskets, count, having, method, tuning):
    statement = f"MINE {kind} ITEMSETS FROM b WITH SUPPORT COUNT {count}"
    filtered = mine(db, baskets, f"FROM ({statement}) WHERE {having}")
    assert mine(db, baskets, f"{statement} {method} HAVING {having}", tuning) == filtered


@pytest.mark.parametrize("kind", ["", "CLOSED"])
@pytest.mark.parametrize("support", ["", "WITH SUPPORT COUNT 1"])
@given(basket_lists(), st.integers(0, 12), st.just("true") | terms(["items"], ["support"]), methods, tunings())
def test_top_k_itemsets_are_the_first_of_all(db, kind, support, baskets, k, having, method, tuning):
    every = mine(db, baskets, f"FROM (MINE {kind} ITEMSETS FROM b WITH SUPPORT COUNT 1) WHERE {having}")
    statement = f"MINE {kind} ITEMSETS FROM b {support} {method} HAVING {having} LIMIT {k} OFFSET 1"
    assert mine(db, baskets, statement, tuning) == every[1 : k + 1]


@given(basket_lists(), st.integers(1, 12))
def test_top_k_breaks_ties_as_order_by_says(db, baskets, k):
    every = sorted(twin.itemsets(baskets, 1), key=lambda row: (-row[1], row[0]))
    assert mine(db, baskets, f"MINE ITEMSETS FROM b ORDER BY count DESC, items LIMIT {k}") == every[:k]


@pytest.mark.parametrize("kind", ["", "NONREDUNDANT"])
@given(basket_lists(), st.integers(1, 4), st.sampled_from([0, 0.5, 0.75, 1]), methods, tunings())
def test_rules_equal_the_twin(db, kind, baskets, count, confidence, method, tuning):
    statement = f"MINE {kind} RULES FROM b WITH SUPPORT COUNT {count} CONFIDENCE {confidence}"
    found = mine(db, baskets, f"{statement} {method}", tuning)
    assert sorted(found) == sorted(twin.rules(baskets, count, confidence, nonredundant=bool(kind)))
    assert found == sorted(found, key=lambda row: (-row[4], -row[2]))
    assert found == mine(db, baskets[::-1], statement, {"threads": 1})


@given(basket_lists(), st.integers(1, 4), st.sampled_from([0.05, 1]), tunings())
def test_significant_rules_equal_the_twin(db, baskets, count, level, tuning):
    found = mine(
        db, baskets, f"MINE RULES FROM b WITH SUPPORT COUNT {count} CONFIDENCE 0.5 SIGNIFICANCE {level}", tuning
    )
    expected = sorted(twin.rules(baskets, count, 0.5, significance=level))
    assert [row[:-1] for row in sorted(found)] == [row[:-1] for row in expected]
    assert [row[-1] for row in sorted(found)] == pytest.approx([row[-1] for row in expected], rel=1e-9, abs=0)


@given(st.integers(1, 400), st.data())
def test_fisher_equals_the_twin_in_both_tails(total, data):
    left, right = data.draw(st.integers(1, total)), data.draw(st.integers(1, total))
    both = data.draw(st.integers(max(0, left + right - total), min(left, right)))
    (found,) = p_values(*np.array([[both], [left], [right]]), total)
    assert found == pytest.approx(float(twin.fisher(both, left, right, total)), rel=1e-9, abs=0)


RULE_TERMS = terms(["lhs", "rhs"], ["support", "confidence", "lift"])


@pytest.mark.parametrize(("kind", "test"), [("", ""), ("NONREDUNDANT", ""), ("", "SIGNIFICANCE 1")])
@given(basket_lists(), st.integers(1, 3), RULE_TERMS, methods, tunings())
def test_pushed_rule_terms_equal_a_filter(db, kind, test, baskets, count, having, method, tuning):
    statement = f"MINE {kind} RULES FROM b WITH SUPPORT COUNT {count} {test}"
    filtered = mine(db, baskets, f"FROM ({statement}) WHERE {having}")
    assert mine(db, baskets, f"{statement} {method} HAVING {having}", tuning) == filtered


@pytest.mark.parametrize("kind", ["", "NONREDUNDANT"])
@given(basket_lists(), st.integers(1, 300), st.just("true") | RULE_TERMS, methods, tunings())
def test_top_k_rules_have_the_highest_counts(db, kind, baskets, k, having, method, tuning):
    every = mine(db, baskets, f"FROM (MINE {kind} RULES FROM b WITH SUPPORT COUNT 1 CONFIDENCE 0.6) WHERE {having}")
    found = mine(
        db, baskets, f"MINE {kind} RULES FROM b {method} WITH CONFIDENCE 0.6 HAVING {having} LIMIT {k}", tuning
    )
    assert [row[2] for row in found] == sorted((row[2] for row in every), reverse=True)[:k]
    assert not Counter(map(repr, found)) - Counter(map(repr, every))


@given(basket_lists(), st.sampled_from(["VARCHAR", "BIGINT", "DOUBLE", "DECIMAL(9, 2)", "HUGEINT"]), st.integers(-3, 1))
def test_long_and_list_sources_of_any_type_agree(db, baskets, kind, shift):
    baskets = [basket or [None] for basket in baskets]
    source = f"(SELECT k, (unnest(items) + {shift})::{kind} AS item FROM (SELECT row_number() OVER () AS k, * FROM b))"
    found = mine(db, baskets, f"MINE ITEMSETS FROM {source} GROUP BY k WITH SUPPORT COUNT 2")
    unshifted = [(sorted(int(item) - shift for item in row[0]), *row[1:]) for row in found]
    assert sorted(unshifted) == sorted(twin.itemsets(baskets, 2))
    assert all(row[0] == sorted(row[0]) for row in found)


def test_a_bound_on_count_does_not_change_what_is_maximal(db):
    assert mine(db, [[1, 2], [1]], "MINE MAXIMAL ITEMSETS FROM b WITH SUPPORT COUNT 1 HAVING count >= 2") == []


def test_a_clash_of_keys_is_retried(db, monkeypatch):
    words = subsets._random_words
    monkeypatch.setattr(subsets, "_random_words", lambda size, seed: words(size, seed) * (seed > 0))
    baskets = [[1, 2, 3], [1, 2], [2, 3]]
    assert sorted(mine(db, baskets, "MINE RULES FROM b WITH SUPPORT COUNT 1")) == sorted(twin.rules(baskets, 1))


@pytest.mark.parametrize(
    ("statement", "rows"),
    [
        ("MINE ITEMSETS FROM b WITH SUPPORT 0.5 HAVING len(items) <= 2", 60 + 1770),
        ("MINE ITEMSETS FROM b WITH SUPPORT 0.5 HAVING len(items) >= 59", 61),
        ("MINE ITEMSETS FROM b WITH SUPPORT 0.5 HAVING 7 IN items AND len(items) = 3", 1711),
        ("MINE ITEMSETS FROM b LIMIT 5", 5),
        ("MINE ITEMSETS FROM b WITH SUPPORT 0.5 LIMIT 5", 5),
        ("MINE CLOSED ITEMSETS FROM b WITH SUPPORT 0.5", 1),
        ("MINE RULES FROM b WITH SUPPORT 0.5 HAVING rhs = [3] AND len(lhs) <= 2", 59 + 1711),
        ("MINE RULES FROM b LIMIT 5", 5),
        ("MINE RULES FROM b HAVING lift > 2 LIMIT 5", 0),
    ],
)
def test_constraints_make_an_exponential_search_feasible(db, statement, rows):
    db.execute("SET max_patterns = 5000")
    assert len(mine(db, [list(range(60))], statement)) == rows


def test_nonredundant_rules_are_not_filtered_from_all(db):
    with_and_without_a_rare_item = [list(range(17)), list(range(16))]
    assert mine(db, with_and_without_a_rare_item, "MINE NONREDUNDANT RULES FROM b WITH SUPPORT COUNT 1") == []


def test_maximal_sets_are_not_filtered_from_closed_ones(db):
    each_without_one = [[item for item in range(60) if item != left_out] for left_out in range(60)]
    assert len(mine(db, each_without_one, "MINE MAXIMAL ITEMSETS FROM b WITH SUPPORT COUNT 1")) == 60


@pytest.mark.parametrize(("noun", "rows"), [("ITEMSETS", 15), ("RULES", 50)])
def test_max_patterns_is_exact(db, noun, rows):
    statement = f"MINE {noun} FROM b WITH SUPPORT 1"
    db.execute(f"SET max_patterns = {rows}")
    assert len(mine(db, [[1, 2, 3, 4]], statement)) == rows
    db.execute(f"SET max_patterns = {rows - 1}")
    with pytest.raises(mql.Error, match="max_patterns"):
        mine(db, [[1, 2, 3, 4]], statement)


def test_memory_limit_stops_a_large_result(db):
    db.execute("SET memory_limit = '32MB'")
    with pytest.raises(mql.Error, match="memory_limit"):
        mine(db, [list(range(22))], "MINE ITEMSETS FROM b WITH SUPPORT 1")


@pytest.mark.parametrize("scale", [1, 1 << 30])
def test_rules_are_ordered_alike_whether_or_not_their_keys_fit_one_word(scale):
    count, lhs_count = np.array([[1, 2, 3, 1, 2], [2, 4, 4, 2, 2]]) * scale
    assert strongest_first(count, lhs_count).tolist() == [4, 2, 1, 0, 3]
