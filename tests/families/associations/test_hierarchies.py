"""Hierarchies, MEASURE, confounders and rule models against their definitions."""

import math
from fractions import Fraction

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.families.associations import twin
from tests.families.associations.test_itemsets_and_rules import methods, tunings

NAMES = "abcdxyz"
baskets = st.lists(st.lists(st.sampled_from("abcdx"), min_size=1, max_size=4), min_size=1, max_size=10)
edges = st.sets(st.sampled_from([(low, high) for high in "xyz" for low in NAMES if low < high]), min_size=1, max_size=7)


def register(db, baskets, name="sales"):
    rows = [(key, item, 1 + key + at) for key, basket in enumerate(baskets) for at, item in enumerate(basket)]
    db.register(name, pa.table(dict(zip(("id", "item", "qty"), zip(*rows, strict=True), strict=True))))
    return rows


def above(item, edges):
    return {name for low, high in edges if low == item for name in {high, *above(high, edges)}}


def generalised(baskets, edges, min_count):
    extended = [set(basket).union(*(above(item, edges) for item in basket)) for basket in baskets]
    found = twin.frequent(extended, min_count)
    return {
        items: count for items, count in found.items() if not any(above(item, edges) & set(items) for item in items)
    }


def hierarchy(edges):
    return f"HIERARCHY (VALUES {', '.join(map(str, sorted(edges)))})"


@pytest.mark.parametrize("kind", ["", "CLOSED", "MAXIMAL"])
@given(baskets, edges, st.integers(1, 3), methods, tunings(), st.sampled_from(["", *NAMES]))
def test_generalised_itemsets(db, kind, baskets, edges, count, method, tuning, required):
    register(db, baskets)
    db.execute(f"SET threads = {tuning.pop('threads')}")
    having = f"HAVING '{required}' IN items" if required else ""
    with pytest.MonkeyPatch.context() as patch:
        for (module, name), value in tuning.items():
            patch.setattr(module, name, value)
        using = f"{method}, " if method else "USING "
        rows = db.execute(
            f"MINE {kind} ITEMSETS FROM sales GROUP BY id {using}{hierarchy(edges)} WITH SUPPORT COUNT {count} {having}"
        ).fetchall()
    found = generalised(baskets, edges, count)

    def subsumed(items):
        larger = [count for other, count in found.items() if set(items) < set(other)]
        return {"": False, "CLOSED": found[items] in larger, "MAXIMAL": bool(larger)}[kind]

    expected = [
        (list(items), count) for items, count in found.items() if not subsumed(items) and required in ("", *items)
    ]
    assert sorted(row[:2] for row in rows) == sorted(expected)


@given(baskets, edges, st.sampled_from(["true", "rhs = ['x']", "'a' IN lhs AND 'y' IN rhs"]))
def test_generalised_rules_and_their_measure(db, baskets, edges, having):
    rows = register(db, baskets)
    statement = f"MINE RULES FROM sales GROUP BY id MEASURE qty USING {hierarchy(edges)} WITH SUPPORT COUNT 2"
    found, expected = generalised(baskets, edges, 2), []
    for items, count in found.items():
        covered = [(key, qty, {item, *above(item, edges)} & set(items)) for key, item, qty in rows]
        holders = {
            key
            for key in range(len(baskets))
            if set(items) == set().union(*(names for k, _, names in covered if k == key))
        }
        value = sum(qty for key, qty, names in covered if names and key in holders)
        expected += [
            (list(lhs), sorted(set(items) - set(lhs)), count, found[lhs], value) for lhs in twin.subsets(items)[:-1]
        ]
    assert sorted(db.execute(f"SELECT lhs, rhs, count, lhs_count, value FROM ({statement})").fetchall()) == sorted(
        expected
    )
    assert (
        db.execute(f"{statement} HAVING {having}").fetchall()
        == db.execute(f"FROM ({statement}) WHERE {having}").fetchall()
    )


def test_levels_do_not_chain_and_namesakes_stay_apart(db):
    db.execute(
        "CREATE TABLE catalogue AS FROM (VALUES ('cod', 'frozen', 'fish'), ('pea', 'frozen', 'veg'), ('ice', 'ice', NULL)) t(leaf, shelf, aisle)"
    )
    rows = db.execute(
        "MINE ITEMSETS FROM (VALUES (['cod']), (['ice'])) USING HIERARCHY catalogue WITH SUPPORT COUNT 1"
    ).fetchall()
    assert sorted(row[0] for row in rows) == [["cod"], ["fish"], ["frozen"], ["ice"], ["ice (shelf)"]]


@given(st.lists(st.sets(st.sampled_from("abyz")), min_size=1, max_size=30))
def test_confounders_follow_cochran_mantel_haenszel(db, baskets):
    baskets = [*baskets, {"a", "b", "z"}]
    db.register("b", pa.table({"items": [sorted(basket) for basket in baskets]}))
    rows = db.execute("FIND CONFOUNDERS FOR ['a'] => ['b'] FROM b").fetchall()
    assert {row[0] for row in rows} == set().union(*baskets) - {"a", "b"}
    both = sum({"a", "b"} <= basket for basket in baskets)
    for item, _, adjusted, p_value in rows:
        expected = variance = Fraction()
        for stratum in filter(
            None, ([basket for basket in baskets if (item in basket) == held] for held in (True, False))
        ):
            n, left, right = len(stratum), *(sum(side in basket for basket in stratum) for side in "ab")
            expected += Fraction(left * right, n)
            variance += Fraction(left * (n - left) * right * (n - right), n * n * max(n - 1, 1))
        assert adjusted == float(both / expected)
        assert p_value == (
            pytest.approx(math.erfc(abs(both - expected) / math.sqrt(2 * variance))) if variance else None
        )
    assert rows == sorted(rows, key=lambda row: abs(row[2] - 1))


@given(baskets, baskets)
def test_a_rule_model_suggests_and_recounts(db, old, new):
    register(db, old)
    register(db, new, "fresh")
    db.execute("CREATE OR REPLACE MODEL m AS MINE RULES FROM sales GROUP BY id WITH SUPPORT COUNT 1")
    rules, best = twin.rules(old, 1), {}
    for key, basket in enumerate(new):
        for lhs, rhs, _, _, confidence, *_ in rules:
            for item in set(rhs) - set(basket) if set(lhs) <= set(basket) else ():
                best[key, item] = max(best.get((key, item), 0), confidence)
    suggested = db.execute("PREDICT FROM fresh GROUP BY id USING m").fetchall()
    assert sorted(row[:3] for row in suggested) == sorted((*pair, confidence) for pair, confidence in best.items())

    counts = twin.frequent(new, 1)
    recounted = db.execute(
        "SELECT lhs, rhs, count, lhs_count, rhs_count FROM (EVALUATE FROM fresh GROUP BY id USING m)"
    ).fetchall()
    assert sorted(recounted) == sorted(
        (lhs, rhs, *(counts.get(tuple(sorted(items)), 0) for items in (lhs + rhs, lhs, rhs))) for lhs, rhs, *_ in rules
    )


def test_a_model_of_wide_rows_puts_new_numbers_in_its_own_ranges(db):
    db.execute("CREATE TABLE people AS SELECT range + 0.5 AS age, if(range < 10, 'toy', 'tea') AS buys FROM range(30)")
    db.execute("CREATE MODEL m AS MINE RULES FROM people WITH SUPPORT 30% CONFIDENCE 1")
    suggested = db.execute("SELECT age, item FROM (PREDICT FROM (VALUES (3.0), (25.0)) t(age) USING m)").fetchall()
    assert suggested == [(3, "buys=toy"), (25, "buys=tea")]


def test_a_model_of_wide_rows_knows_a_number_in_any_type(db):
    db.execute("CREATE MODEL m AS MINE RULES FROM (VALUES (2, 'a'), (3, 'b')) t(size, kind) WITH SUPPORT 0.5")
    assert db.execute("SELECT item FROM (PREDICT FROM (SELECT 2.00 AS size) USING m)").fetchall() == [("kind=a",)]


@given(baskets, edges, st.lists(st.sampled_from(NAMES), min_size=1, max_size=2))
def test_find_baskets_sees_ancestors(db, baskets, edges, pattern):
    register(db, baskets)
    found = db.execute(f"FIND BASKETS MATCHING {pattern} FROM sales GROUP BY id USING {hierarchy(edges)}").fetchall()
    held = [set(basket).union(*(above(item, edges) for item in basket)) for basket in baskets]
    assert found == [(key,) for key, items in enumerate(held) if set(pattern) <= items]


@pytest.mark.parametrize(("items", "levels"), [("DOUBLE", "INTEGER"), ("INTEGER", "DOUBLE"), ("FLOAT", "DOUBLE")])
def test_whole_floats_meet_integers_in_a_hierarchy(db, items, levels):
    clauses = f"FROM (SELECT 1 AS id, 7::{items} AS item) GROUP BY id USING HIERARCHY (SELECT 7::{levels}, 9::{levels})"
    assert sorted(db.execute(f"MINE ITEMSETS {clauses} WITH SUPPORT 100%").fetchall()) == [(["7"], 1, 1), (["9"], 1, 1)]
    assert db.execute(f"FIND BASKETS MATCHING [7::{items}] {clauses}").fetchall() == [(1,)]


@pytest.mark.parametrize("levels", ["INTEGER", "DOUBLE", "DECIMAL(9, 1)", "DECIMAL(38, 10)"])
@pytest.mark.parametrize("items", ["BIGINT", "FLOAT", "DECIMAL(9, 2)"])
def test_a_number_finds_its_category_whatever_its_decimal_places(db, items, levels):
    hierarchy = f"(SELECT n::{levels}, name FROM (VALUES (70, 'near'), (8, 'other')) t(n, name))"
    found = db.execute(f"MINE ITEMSETS FROM (SELECT [70::{items}]) USING HIERARCHY {hierarchy} WITH SUPPORT 100%")
    (item,), category = sorted(row[0] for row in found.fetchall())
    assert (float(item), category, found.notes) == (70, ["near"], [])


def test_a_decimal_is_not_rounded_to_an_item(db):
    found = db.execute("MINE ITEMSETS FROM (SELECT [7]) USING HIERARCHY (SELECT 7.25, 'other') WITH SUPPORT 100%")
    assert found.fetchall() == [(["7"], 1, 1)]


def test_edges_chain_from_decimal_items(db):
    found = db.execute("MINE ITEMSETS FROM (SELECT [7.0]) USING HIERARCHY (VALUES (7, 8), (8, 9)) WITH SUPPORT 100%")
    assert sorted(row[0] for row in found.fetchall()) == [["7.0"], ["8.0"], ["9.0"]]


def test_nan_is_neither_item_nor_category(db):
    found = db.execute(
        "MINE ITEMSETS FROM (SELECT [1.5, 'nan'::DOUBLE]) USING HIERARCHY (SELECT 1.5, 'nan'::DOUBLE) WITH SUPPORT 100%"
    )
    assert found.fetchall() == [(["1.5"], 1, 1)]


def test_a_rule_model_does_not_round_new_items(db):
    db.execute("CREATE MODEL m AS MINE RULES FROM (SELECT [1, 2]) WITH SUPPORT 100%")
    found = db.execute("PREDICT FROM (VALUES (1, 1.0), (2, 1.4), (3, 1e12)) AS new(id, item) GROUP BY id USING m")
    assert found.fetchall() == [(1, 2, 1, [1])]


def test_decimals_are_measured_exactly(db):
    rows = "(VALUES (1, 'a', 0.1), (2, 'a', 0.2)) t(id, item, price)"
    assert db.execute(f"MINE ITEMSETS FROM {rows} GROUP BY id MEASURE price LIMIT 1").fetchall()[0][-1] == 0.3


@pytest.mark.parametrize(
    ("learnt", "given"),
    [
        ("i % 7 AS a", 'i % 7 AS "A"'),
        ("(i / 10)::FLOAT AS a", "(i / 10)::FLOAT AS a"),
        ("(1::BIGINT << 60) + i AS a", "(1::BIGINT << 60) + i AS a"),
        ("(i % 3 / 2)::DECIMAL(4, 2) AS a", "i % 3 / 2 AS a"),
        ("i % 3 = 0 AS a", "(i % 3 = 0)::INTEGER AS a"),
        ("(i % 3 = 0)::INTEGER AS a", "i % 3 = 0 AS a"),
    ],
)
def test_a_rule_model_knows_its_wide_rows_under_any_case_or_type(db, learnt, given):
    rows = "(SELECT {}, if(i >= 7, 'p', 'q') AS y FROM range(1, 19) r(i))"
    db.execute(f"CREATE MODEL m AS MINE RULES FROM {rows.format(learnt)} WITH SUPPORT COUNT 1")
    assert db.execute(f"EVALUATE FROM {rows.format(given)} USING m").fetchall() == db.execute("FROM m").fetchall()
    assert "no row holds y=p, y=q" in db.execute(f"EVALUATE FROM (SELECT {given} FROM range(3) r(i)) USING m").notes[0]
