"""Neighbours that tie, angles, and columns that differ only by rounding."""

from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mql.families.classifiers import voting
from mql.families.clusters import kmeans as kmeans_passes
from tests.families.classifiers import twin
from tests.families.similarity import twin as series_twin
from tests.support.scale import little_capacity, plan_of

# Tenths, which doubles cannot hold, so that distances tie only to within rounding.
tenths = st.none() | st.integers(0, 4).map(lambda number: Fraction(number, 10))
row = st.tuples(tenths, tenths.map(lambda x: x if x is None else x + 1000), st.none() | st.sampled_from("abc"))
examples = st.lists(st.tuples(row, st.integers(0, 2)), min_size=1, max_size=40)
queries = st.lists(row, min_size=1, max_size=6)
WIDTHS = pytest.mark.parametrize("widest", [0, 15], ids=["wide", "narrow"])


def table(rows, kind="float64", **more):
    *numbers, texts = zip(*rows, strict=True)
    x, z = (pa.array([None if n is None else float(n) for n in column], kind) for column in numbers)
    return pa.table({"x": x, "z": z, "g": pa.array(texts, "string"), **more})


def predicted(db, examples, queries, k, target="y::VARCHAR", of="x, z, g", wanted="", kind="float64"):
    rows, targets = zip(*examples, strict=True)
    db.register("t", table(rows, kind, y=targets))
    db.register("new", table(queries, kind))
    db.execute(
        f"CREATE OR REPLACE MODEL m AS MINE MODEL PREDICTING {target} OF {of} FROM t USING NEAREST NEIGHBORS WITH K {k}"
    )
    return [found[3:] for found in db.execute(f"PREDICT FROM new USING m {wanted}").fetchall()]


@WIDTHS
@given(examples, queries, st.integers(1, 7))
@settings(max_examples=settings.default.max_examples // 2)
def test_votes_equal_the_twin(db, monkeypatch, widest, examples, queries, k):
    monkeypatch.setattr(voting, "_MOST_INPUTS_FOR_A_TREE", widest)
    monkeypatch.setattr(voting, "_MOST_UNINDEXED", 100 * (len(queries) % 2))
    rows, targets = zip(*examples, strict=True)
    classes, values = (predicted(db, examples, queries, k, target) for target in ("y::VARCHAR", "y + 0.5"))
    for query, (label, probability), (value,) in zip(queries, classes, values, strict=True):
        shares = twin.votes(rows, targets, query, k)
        assert shares[int(label)] == max(shares.values())
        assert probability == float(shares[int(label)])
        assert value == pytest.approx(sum((target + 0.5) * share for target, share in shares.items()), rel=1e-12)


@WIDTHS
@given(examples, queries, st.integers(1, 4), st.randoms())
@settings(max_examples=settings.default.max_examples // 4)
def test_no_order_of_rows_columns_or_classes_changes_a_prediction(
    db, monkeypatch, widest, examples, queries, k, random
):
    monkeypatch.setattr(voting, "_MOST_INPUTS_FOR_A_TREE", widest)
    monkeypatch.setattr(voting, "_MOST_UNINDEXED", 100 * (len(queries) % 2))
    # A row of its own for each class, since nothing but their names tells classes of equal rows apart.
    examples = examples + [((Fraction(9 + label), None, None), label) for label in range(3)]
    shuffled = random.sample(examples, len(examples))
    renamed = predicted(db, shuffled, queries, k, "(2 - y)::VARCHAR", "g, z, x")
    assert [(str(2 - int(label)), share) for label, share in renamed] == predicted(db, examples, queries, k)
    assert predicted(db, shuffled, queries, k, "y / 7", "g, z, x") == predicted(db, examples, queries, k, "y / 7")


@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize(
    ("points", "labels", "k"),
    [([1, -2, -9], [0, 1, 1], 2), ([1, -1, 9], [0, 1, 0], 2), ([-1, 1], [0, 1], 1)],
    ids=["the nearer", "the commoner", "the first by its rows"],
)
def test_who_wins_a_tied_vote(db, names, points, labels, k):
    examples = [((x, 0, "c"), names[label]) for x, label in zip(points, labels, strict=True)]
    assert predicted(db, examples, [(0, 0, "c")], k) == [(names[0], 0.5)]
    assert predicted(db, examples, [(0, 0, "c")], k, wanted=f"WITH CLASS '{names[1]}'") == [(names[0], 0.5)]


def test_floats_tie_to_their_own_precision_and_whole_numbers_exactly(db):
    examples = [((0.1, 0, "c"), "a"), ((0.3, 0, "c"), "b")]
    assert predicted(db, examples, [(0.2, 0, "c")], 1, kind="float32") == [("a", 0.5)]
    microseconds = [((1.7e15 + step, 0, "c"), label) for step, label in ((0, "a"), (3, "b"))]
    assert predicted(db, microseconds, [(1.7e15 + 2, 0, "c")], 1) == [("b", 1.0)]


def test_every_row_may_tie(db):
    db.execute("""
        CREATE TABLE t AS SELECT 'a' || i // 100 AS a, 'b' || i % 100 AS b, i % 4 = 0 AS y FROM range(10000) r(i);
        CREATE MODEL m AS MINE MODEL PREDICTING y FROM t USING NEAREST NEIGHBORS""")
    found = db.execute("SELECT prediction, probability FROM (PREDICT FROM (SELECT 'new' a, 'new' b) USING m)")
    assert found.fetchall() == [(False, 0.75)]


def test_cosine_takes_the_columns_as_they_are_unless_told(db):
    db.execute("CREATE TABLE t AS FROM (VALUES (1, 2), (10, 20), (2, 1), (20, 10)) v(a, b)")
    statement = "SELECT a, b FROM (MINE CLUSTERS {} FROM t USING HIERARCHICAL WITH DISTANCE COSINE K 2 {})".format
    assert db.execute(statement("", "")).fetchall() == [(5.5, 11), (11, 5.5)]
    assert db.execute(statement("", "SCALE STANDARD")).fetchall() == [(1.5, 1.5), (15, 15)]
    tiny = db.execute(statement("OF a * 1e-200 AS a, b * 1e-200 AS b", "")).fetchall()
    assert np.array(tiny) * 1e200 == pytest.approx(np.array([(5.5, 11), (11, 5.5)]))


# A constant, and the same with rounding errors that happen to agree with y.
NOISES = {
    "double": ("0.3::DOUBLE", "if(i % 2 = 0, 0.3::DOUBLE, 0.1::DOUBLE + 0.2::DOUBLE)"),
    "huge": ("3e30", "3e30 * (1 + i % 2 * 4e-16)"),
    "float": ("0.7::FLOAT", "0.7::FLOAT + (i % 2 * 1e-7)::FLOAT"),
}
ROWS = "SELECT {} AS c, i * 4 // {size} * 10 + i % 5 / 8 AS x, i % 2 = 0 AS y FROM range({size}) r(i)".format
CLUSTERINGS = [
    "USING KMEANS WITH K 4",
    "USING BIRCH WITH K 4",
    "USING BIRCH",
    "USING HIERARCHICAL WITH K 6",
    "USING DBSCAN",
    "USING HDBSCAN",
    "USING HIERARCHICAL WITH K 4 DISTANCE GOWER",
    "USING HIERARCHICAL WITH K 2 DISTANCE COSINE SCALE STANDARD",
]


def with_and_without(db, noise, statement, size=100):
    outcomes = []
    for column in NOISES[noise]:
        db.execute(f"CREATE OR REPLACE TABLE t AS {ROWS(column, size=size)}")
        outcomes.append(np.array(db.execute(statement).fetchall(), float))
    assert db.execute("SELECT count(DISTINCT c) FROM t").fetchall() == [(2,)]
    return outcomes


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("method", CLUSTERINGS)
def test_rounding_does_not_change_clusters(db, noise, method):
    made = f"CREATE OR REPLACE MODEL m AS MINE CLUSTERS OF c, x FROM t {method};"
    for asked in ("FROM m", "SELECT cluster, distance FROM (PREDICT FROM t USING m)"):
        clean, noisy = with_and_without(db, noise, made + asked)
        assert noisy == pytest.approx(clean, rel=1e-12)


@pytest.mark.parametrize("method", CLUSTERINGS[:2])
def test_rounding_does_not_change_clusters_in_shards(db, monkeypatch, method):
    monkeypatch.setattr(kmeans_passes, "MOST_HELD", 1000)
    statement = f"MINE CLUSTERS OF c, x FROM t {method} PARTITION BY x < 100"
    with little_capacity(100_000):
        clean, noisy = with_and_without(db, "huge", statement, 8000)
        assert "shards" in plan_of(db, statement)
    assert noisy == pytest.approx(clean, rel=1e-12)


@pytest.mark.parametrize("method", CLUSTERINGS[:2])
def test_rounding_does_not_change_clusters_on_spark(db, twice, monkeypatch, method):
    monkeypatch.setattr(kmeans_passes, "MOST_HELD", 1000)
    twice(ROWS(NOISES["double"][1], size=8000))
    with little_capacity(100_000):
        found = db.execute(f"SELECT count, x FROM (MINE CLUSTERS OF c, x FROM there {method})").fetchall()
    assert np.array(found) == pytest.approx(np.array([(2000, x + 0.25) for x in (0, 10, 20, 30)]))


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(
    "statement",
    [
        "MINE MODEL PREDICTING y FROM t USING NAIVE BAYES",
        "MINE MODEL PREDICTING y FROM t USING NEAREST NEIGHBORS",
        "MINE MODEL PREDICTING y FROM t USING NEURAL NETWORK WITH LAYERS [4]",
    ],
)
def test_rounding_tells_a_model_nothing(db, noise, statement):
    db.execute(f"CREATE TABLE t AS {ROWS(NOISES[noise][1], size=40)}; CREATE MODEL m AS {statement}")
    answers = (
        "SELECT max(probability) - min(probability) AS gap FROM (PREDICT FROM t USING m WITH CLASS true) GROUP BY x"
    )
    assert db.execute(f"SELECT max(gap) FROM ({answers})").fetchall()[0][0] < 1e-12


def test_rounding_within_a_class_is_no_spread(db):
    spreads = "SELECT stddev FROM (MINE MODEL PREDICTING x > 15 OF c + (x > 15)::INT * 0.01 AS v FROM t USING NAIVE BAYES) WHERE mean > 0"
    clean, noisy = with_and_without(db, "double", spreads)
    assert noisy == pytest.approx(clean, rel=1e-9)


def test_rounding_makes_no_outlier_and_gets_no_slope(db):
    scores = "SELECT score FROM (MINE OUTLIERS OF if(x > 30.3, x, c) AS v FROM t)"
    clean, noisy = with_and_without(db, "double", scores)
    assert noisy == pytest.approx(clean)
    formula = "SELECT prediction FROM (PREDICT FROM t USING m)"
    tree = "CREATE OR REPLACE MODEL m AS MINE TREE PREDICTING x + y::INT OF c, x FROM t WITH LEAVES LINEAR MINLEAF 60 PRUNE NONE;"
    clean, noisy = with_and_without(db, "double", tree + formula)
    assert noisy == pytest.approx(clean)


@pytest.mark.parametrize("column", ["1.7e9 + i % 2 * 1e-3", "1.7e15 + i % 2", "1e6 + i % 2 / 8", "i % 2 * 1e-30"])
def test_a_small_spread_is_a_signal(db, column):
    db.execute(f"CREATE TABLE t AS {ROWS(column, size=40)}")
    for method in ("KMEANS", "BIRCH", "HIERARCHICAL"):
        found = db.execute(f"SELECT count, c FROM (MINE CLUSTERS OF c FROM t USING {method} WITH K 2)")
        assert np.array(found.fetchall()) == pytest.approx(
            np.array(db.execute("SELECT count(*), c::DOUBLE FROM t GROUP BY 2 ORDER BY 2").fetchall()),
            rel=1e-16,
            abs=1e-40,
        )
    for method in ("NAIVE BAYES", "NEAREST NEIGHBORS"):
        scored = f"SELECT accuracy FROM (EVALUATE (MINE MODEL PREDICTING y OF c FROM t USING {method}) WITH FOLDS 2)"
        assert db.execute(scored).fetchall() == [(1.0,)]


@pytest.mark.parametrize("method", ["SCAN", "INDEX"])
@pytest.mark.parametrize("query", [[1, 1, 1, 1], [0.3, 0.1 + 0.2, 0.3, 0.3], [0, 1, 0, 1]])
def test_a_window_that_differs_only_by_rounding_is_flat(db, method, query):
    floats = [float(np.float32(0.7)), float(np.nextafter(np.float32(0.7), np.float32(1)))]
    series = [[0.3, 0.1 + 0.2] * 20, floats * 4, [1.7e9, 1.7e9 + 0.001] * 4, [1.7e15, 1.7e15 + 1] * 4]
    db.register("s", pa.table({"k": range(len(series)), "v": series}))
    found = db.execute(
        f"SELECT k, start, distance FROM (FIND SUBSEQUENCES OF v FROM s NEAR $q WITHIN 0.5 USING {method} WITH NORMALIZE)",
        {"q": query},
    ).fetchall()
    expected = {at: far for at, far in series_twin.distances(series, query, False, True).items() if far <= 0.5}
    assert {(k, start): far for k, start, far in found} == pytest.approx(expected, abs=1e-9)
    assert {k for k, _ in expected} == ({2, 3} if query[0] == 0 else {0, 1})


def test_a_flat_match_is_drawn_flat(db):
    db.register("s", pa.table({"v": [[0.3, 0.1 + 0.2] * 2]}))
    spec = db.execute("PLOT FIND SEQUENCES FROM s NEAR [2, 2, 2, 2] WITH NORMALIZE LIMIT 1").plot.spec()
    assert {point["y"] for layer in spec["layer"] for point in layer["data"]["values"]} == {0}
