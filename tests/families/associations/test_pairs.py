"""MINE PAIRS, AMONG and the trials of suggestions, against slow and obvious twins."""

import math
from collections import Counter, defaultdict
from itertools import combinations
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.families.associations import pairs as pair_search
from mql.kernels.itemsets import groups, pairs
from tests.support.scale import little_capacity, outcome

# x is sold itself, and is the category of a and b too.
ABOVE = {"a": {"x", "y"}, "b": {"x", "y"}, "x": {"y"}, "c": {"z"}}
HIERARCHY = "USING HIERARCHY (FROM (VALUES ('a', 'x'), ('b', 'x'), ('x', 'y'), ('c', 'z')))"
items = st.lists(st.sampled_from([*"abcdefghx", None]), max_size=10)
rows = st.lists(st.tuples(items, st.sampled_from([-1.5, 0.0, None]), st.integers(0, 2)), min_size=1, max_size=20)
terms = st.sampled_from([(), ("SIZE",), ("kind",), ("kind", "SIZE"), ("shop > 0", "kind")])


def register(db, rows, threads=1):
    lists, kinds, shops = zip(*rows, strict=True)
    lists, kinds = pa.array(lists, pa.list_(pa.string())), pa.array(kinds, pa.float64())
    db.register("t", pa.table({"id": range(len(rows)), "items": lists, "kind": kinds, "shop": shops}))
    db.execute(f"SET threads = {threads}")


def partitions(rows, is_partitioned):
    parts = defaultdict(list)
    for own, kind, shop in rows:
        parts[(shop,) if is_partitioned else ()].append((set(own) - {None}, kind, shop))
    return sorted(parts.items())


def extended(own, above):
    return own.union(*(above.get(item, ()) for item in own))


def mantel_haenszel(baskets, lhs, rhs, terms, above):
    """The count, what is expected, their ratio, and the p-value."""
    strata, count, expected, variance = defaultdict(list), 0, 0.0, 0.0
    for own, kind, shop in baskets:
        values = {"SIZE": int(math.log2(1 + len(own - lhs - rhs))), "kind": kind, "shop > 0": shop > 0}
        strata[*(values[term] for term in terms)].append(extended(own, above))
    for stratum in strata.values():
        n, a, b, both = (sum(side <= held for held in stratum) for side in (set(), lhs, rhs, lhs | rhs))
        count, expected = count + both, expected + a * b / n
        variance += a * (n - a) * b * (n - b) / (n * n * max(n - 1, 1))
    p_value = math.erfc(abs(count - expected) / math.sqrt(2 * variance)) if variance else None
    return count, expected, count / expected if expected else None, p_value


@given(rows, terms, st.booleans(), st.booleans(), st.sampled_from([0.01, 0.4]), st.integers(1, 3))
def test_pairs_against_their_twin(db, rows, terms, has_hierarchy, is_partitioned, support, threads):
    register(db, rows, threads)
    above, expected = ABOVE if has_hierarchy else {}, {}
    for key, baskets in partitions(rows, is_partitioned):
        counts = Counter(item for own, *_ in baskets for item in extended(own, above))
        for a, b in combinations(sorted(item for item in counts if counts[item] / len(baskets) >= support), 2):
            if b not in above.get(a, ()):
                expected[*key, a, b] = pytest.approx(mantel_haenszel(baskets, {a}, {b}, terms, above))
    clauses = {f"AMONG {', '.join(terms)}": terms, HIERARCHY: has_hierarchy, "PARTITION BY shop": is_partitioned}
    statement = f"MINE PAIRS FROM t {' '.join(filter(clauses.get, clauses))} WITH SUPPORT {support}"
    with (
        mock.patch.object(groups, "BASKETS_PER_TASK", 2),
        mock.patch.multiple(pairs, BASKETS_PER_TASK=2, WORDS_AN_ITEM=len(rows) % 2),
        mock.patch.object(pair_search, "_SORTED_AT_ONCE", 2),
    ):
        found = db.execute(statement).fetchall()
    assert len(found) == len(expected)
    assert {(*row[:-5], *row[-5]): row[-4:] for row in found} == expected
    assert found == sorted(found, key=lambda row: (row[:-5], row[-3] - row[-4], row[-5]))
    assert db.execute(f"{statement} LIMIT 2 OFFSET 1").fetchall() == found[1:3]
    pushed = db.execute(f"{statement} HAVING 'c' IN items AND 'e' NOT IN items").fetchall()
    assert pushed == [row for row in found if "c" in row[-5] and "e" not in row[-5]]


@given(rows, st.booleans(), st.sampled_from([({"a"}, {"c"}), ({"x", "d"}, {"c"})]))
def test_confounders_among_against_their_twin(db, rows, has_hierarchy, sides):
    register(db, rows := [*rows, ([*"acdx"], None, 0)])
    above, (lhs, rhs) = ABOVE if has_hierarchy else {}, map(sorted, sides)
    clauses = f"AMONG SIZE, kind AS sort PARTITION BY shop {HIERARCHY if has_hierarchy else ''}"
    found = db.execute(f"FIND CONFOUNDERS FOR {lhs} => {rhs} FROM t {clauses}").fetchall()
    assert {row[:2]: row[2:] for row in found} == {
        (*key, name): pytest.approx(
            (mantel_haenszel(baskets, *sides, [], above)[2], *mantel_haenszel(baskets, *sides, [term], above)[2:])
        )
        for key, baskets in partitions(rows, is_partitioned=True)
        for name, term in (("SIZE", "SIZE"), ("sort", "kind"))
    }
    assert found == sorted(found, key=lambda row: (row[0], math.inf if row[3] is None else abs(row[3] - 1)))


def suggested(rules, held):
    best = {}
    for lhs, rhs, confidence in rules:
        for item in set(rhs) - held if set(lhs) <= held else ():
            best[item] = max(best.get(item, 0), confidence)
    return sorted(best, key=lambda item: (-best[item], item))


@given(rows, rows, st.booleans(), st.booleans(), st.integers(1, 3), st.integers(1, 4))
def test_suggestions_against_their_twin(db, old, new, has_hierarchy, is_partitioned, top, thinning):
    register(db, old)
    above, some = (
        ABOVE if has_hierarchy else {},
        f"len(lhs) <= 3 AND len(rhs) <= 2 AND hash(lhs, rhs) % {thinning**2} = 0",
    )
    learner = f"MINE RULES FROM t {HIERARCHY if has_hierarchy else ''} WITH SUPPORT COUNT 1 HAVING {some}"
    rules = db.execute(f"CREATE OR REPLACE MODEL m AS {learner}; SELECT lhs, rhs, confidence FROM m").fetchall()
    register(db, new)
    assert db.execute(f"SELECT id, item FROM (PREDICT FROM t USING m WITH TOP {top})").fetchall() == [
        (at, item) for at, (own, *_) in enumerate(new) for item in suggested(rules, extended(set(own), above))[:top]
    ]
    expected = []
    for key, baskets in partitions(new, is_partitioned):
        counts, trials = Counter(item for own, *_ in baskets for item in own), []
        commonest = sorted(counts, key=lambda item: (-counts[item], item))
        for hidden, rest in ((item, own - {item}) for own, *_ in baskets for item in own if len(own) > 1):
            offers, usual = suggested(rules, extended(rest, above)), [item for item in commonest if item not in rest]
            trials.append((hidden in offers[:top], hidden in usual[:top], bool(offers)))
        shares = [sum(hits) / len(trials) for hits in zip(*trials, strict=True)] or [None] * 3
        expected.append((*key, len(trials), *shares))
    by_shop = "PARTITION BY shop" if is_partitioned else ""
    assert db.execute(f"EVALUATE FROM t USING m {by_shop} WITH TOP {top}").fetchall() == expected


SALES = """SELECT i // 5 AS id, i // 5 % 3 AS shop, nullif(i // 5 % 7, 0) AS kind, 'abcdefghx'[(1 + hash(i) % 9)::INT] AS item
FROM range(3000) t(i)"""
MODEL = f"CREATE MODEL m AS MINE RULES FROM ({SALES}) GROUP BY id {HIERARCHY} WITH SUPPORT 10%"
STATEMENTS = [
    f"MINE PAIRS FROM t GROUP BY id AMONG SIZE, kind PARTITION BY shop {HIERARCHY} WITH SUPPORT 40%",
    "FIND CONFOUNDERS FOR ['a'] => ['b'] FROM t GROUP BY id AMONG SIZE, kind",
    "EVALUATE FROM t GROUP BY id USING m PARTITION BY shop WITH TOP 2",
]


@pytest.mark.parametrize("statement", [*STATEMENTS, "MINE PAIRS FROM t GROUP BY id WITH SUPPORT 1%"])
def test_shards_and_threads_change_nothing(db, statement):
    db.execute(f"SET threads = 1; CREATE TABLE t AS {SALES}; {MODEL}")
    expected = outcome(db, statement)
    assert expected[1]
    with little_capacity(60_000):
        assert outcome(db, statement) == expected
    db.execute("SET threads = 4")
    with mock.patch.object(groups, "BASKETS_PER_TASK", 8), mock.patch.object(pairs, "BASKETS_PER_TASK", 8):
        assert outcome(db, statement) == expected


def test_spark_changes_nothing(db, twice):
    twice(SALES)
    db.execute(MODEL)
    for statement in STATEMENTS:
        expected = outcome(db, statement.replace("FROM t", "FROM here"))
        with little_capacity(200_000):
            assert outcome(db, statement.replace("FROM t", "FROM there")) == expected


def test_one_item_is_paired_where_all_would_be_too_many(db):
    db.execute("CREATE TABLE t AS SELECT [i, i + 1] AS items, i % 2 AS side FROM range(20000) t(i)")
    statement = "MINE PAIRS FROM t AMONG side WITH SUPPORT COUNT 1"
    with pytest.raises(mql.Error, match="max_patterns"):
        db.execute(statement)
    found = db.execute(f"{statement} HAVING 7 IN items").fetchall()
    assert (len(found), [row[0] for row in found[:2]]) == (20000, [[6, 7], [7, 8]])
    with mock.patch.object(pair_search, "_MOST_TABLES", 100), pytest.raises(mql.Error, match="2 strata"):
        db.execute(f"{statement} HAVING 7 IN items")


def test_filtered_items_leave_their_baskets_and_add_nothing_to_size(db):
    statement = "MINE PAIRS OF {} FROM t GROUP BY id AMONG SIZE WITH SUPPORT 1%"
    db.execute(f"CREATE TABLE t AS {SALES}")
    filtered = db.execute(statement.format("item FILTER (WHERE item > 'e')")).fetchall()
    assert len(filtered) == 6
    assert filtered == db.execute(statement.format("if(item > 'e', item, NULL)")).fetchall()


def test_items_that_a_matrix_cannot_tell_apart_are_drawn_as_bars(db):
    assert list(db.execute("MINE PAIRS FROM (SELECT [[1], [2], [3]] AS items) WITH SUPPORT 1%").views()) == ["bars"]
