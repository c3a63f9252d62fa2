"""What every model with PREDICTING shares, and the methods of MINE MODEL against scikit-learn used directly."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

import mql
from mql.families.classifiers import voting
from mql.mining import models

METHODS = ["NAIVE BAYES", "NEAREST NEIGHBORS", "NEURAL NETWORK"]
LEARNERS = [f"MINE MODEL USING {method}" for method in METHODS]
MIXED = """CREATE TABLE t AS SELECT range AS id, nullif(range * 7 % 13, 5) / 2 AS x, ['a', 'it''s', NULL][1 + range % 3] AS "a ""b",
    DATE '2026-01-01' + (range * 11 % 50)::INT AS day, range % 5 = 0 AS flag, NULL AS nothing,
    if(coalesce(x, 9) > 3 OR range % 3 = 0, 'yes', 'no') AS y, 1e9 + 3 * coalesce(x, 9) + range % 3 AS v FROM range(240)"""


def points(db, name, seed, classes=3, size=60):
    random = np.random.default_rng(seed)
    y = np.arange(size) % classes
    x = random.normal(size=(size, 2)) * [1, 50] + y[:, None] * [1, 20]
    v = x[:, 0] + random.normal(size=size)
    db.register(name, pa.table({"a": x[:, 0], "b": x[:, 1], "y": y, "v": v}))
    return x, y, v


def column(db, text):
    return np.array(db.execute(text).fetchall())[:, 0]


@given(st.integers(0, 999))
@settings(max_examples=10)
def test_naive_bayes_and_neighbours_equal_scikit_learn(db, seed):
    (x, y, v), (new, _, _) = points(db, "old", seed), points(db, "new", seed + 1)
    scale = StandardScaler().fit(x).transform
    for statement, expected in {
        "CLASS y USING NAIVE BAYES": GaussianNB(var_smoothing=0).fit(x, y).predict_proba(new)[:, 1],
        "CLASS y USING NEAREST NEIGHBORS WITH K 7": KNeighborsClassifier(7)
        .fit(scale(x), y)
        .predict_proba(scale(new))[:, 1],
        "v USING NEAREST NEIGHBORS": KNeighborsRegressor().fit(scale(x), v).predict(scale(new)),
    }.items():
        db.execute(f"CREATE OR REPLACE MODEL m AS MINE MODEL OF a, b FROM old PREDICTING {statement}")
        asked = ("probability", "WITH CLASS 1") if "CLASS" in statement else ("prediction", "")
        assert column(db, "SELECT {} FROM (PREDICT FROM new USING m {})".format(*asked)) == pytest.approx(
            expected, abs=1e-6
        )


@given(st.integers(0, 999))
@settings(max_examples=10)
def test_scores_equal_scikit_learn(db, seed):
    points(db, "old", seed, classes=2)
    _, y, v = points(db, "new", seed + 1, classes=2, size=31)
    db.execute("CREATE OR REPLACE MODEL m AS MINE MODEL PREDICTING y OF a, b FROM old USING NEAREST NEIGHBORS")
    said, odds = np.array(
        db.execute("SELECT prediction, probability FROM (PREDICT FROM new USING m WITH CLASS 1)").fetchall()
    ).T
    expected = (
        31,
        metrics.accuracy_score(y, said),
        metrics.balanced_accuracy_score(y, said),
        16 / 31,
        metrics.roc_auc_score(y, odds),
    )
    assert db.execute("EVALUATE FROM new USING m").fetchall() == [pytest.approx(expected)]

    db.execute("CREATE OR REPLACE MODEL m AS MINE MODEL PREDICTING v OF a, b FROM old USING NEAREST NEIGHBORS")
    said = column(db, "SELECT prediction FROM (PREDICT FROM new USING m)")
    expected = (
        31,
        metrics.root_mean_squared_error(v, said),
        metrics.mean_absolute_error(v, said),
        metrics.r2_score(v, said),
    )
    assert db.execute("EVALUATE FROM new USING m").fetchall() == [pytest.approx(expected)]


def test_folds_never_score_a_row_by_itself(db):
    db.execute("CREATE TABLE noise AS SELECT range / 1 AS x, hash(range) % 2 = 0 AS y FROM range(400)")
    statement = "MINE MODEL PREDICTING y FROM noise USING NEAREST NEIGHBORS WITH K 1"
    db.execute(f"CREATE MODEL m AS {statement}")
    assert db.execute("SELECT accuracy FROM (EVALUATE FROM noise USING m)").fetchall() == [(1,)]
    assert db.execute(f"SELECT count, accuracy < 0.6 FROM (EVALUATE ({statement}) WITH FOLDS 4)").fetchall() == [
        (400, True)
    ]


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(("target", "other", "score"), [("y", "v", "accuracy"), ("v", "y", "r2")])
def test_raw_tables_are_learnt_and_models_outlast_reopening(folder, learner, target, other, score):
    if "BAYES" in learner and target == "v":
        with mql.connect() as db, pytest.raises(mql.Error, match="predicts classes"):
            db.execute(f"{MIXED}; {learner} PREDICTING v FROM t")
        return
    statement = f"{learner} PREDICTING {target} OF * EXCLUDE ({other}) FROM"
    with mql.connect("m.duckdb") as db:
        db.execute(f"{MIXED}; CREATE MODEL m AS {statement} t")
        before = db.execute("PREDICT FROM t USING m").fetchall()
        assert column(db, f"SELECT {score} FROM (EVALUATE FROM t USING m)") > 0.75
        db.execute("SET threads = 1")
        assert db.execute("FROM m").fetchall() == db.execute(f"{statement} (FROM t ORDER BY id DESC)").fetchall()
    with mql.connect("m.duckdb", read_only=True) as db:
        assert db.execute("PREDICT FROM t USING m").fetchall() == before
        assert db.execute("FROM (PREDICT FROM t USING m)").fetchall() == before
        assert db.execute("PREDICT FROM t WHERE false USING m").fetchall() == []


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    "rows", ["(1, 'a')", "(NULL, 'a'), (NULL, 'b')", "('inf'::DOUBLE, 'a'), ('nan', 'b'), (1e308, 'a'), (-1e308, 'b')"]
)
def test_degenerate_tables_give_probabilities(db, learner, rows):
    db.execute(f"CREATE TABLE t AS FROM (VALUES {rows}) v(x, y); CREATE MODEL m AS {learner} PREDICTING y FROM t")
    assert db.execute("SELECT bool_and(probability BETWEEN 0.5 AND 1) FROM (PREDICT FROM t USING m)").fetchall() == [
        (True,)
    ]


def test_an_unseen_category_is_missing(db):
    db.execute(f'{MIXED}; CREATE MODEL m AS MINE MODEL PREDICTING y OF "a ""b" AS c, x FROM t USING NAIVE BAYES')
    result = db.execute(
        'SELECT DISTINCT probability FROM (PREDICT FROM (VALUES (\'new\', 1), (NULL, 1)) v("a ""b", x) USING m)'
    )
    assert len(result) == 1
    assert "'new'" in result.notes[0]


@pytest.mark.parametrize(
    ("target", "rows", "is_class"),
    [
        ("range % 2", 9, True),
        ("range % 3", 99, False),
        ("range % 10", 100, True),
        ("range % 11", 100, False),
        ("range % 2 * 1.0", 9, True),
        ("range % 2 * 0.5", 9, False),
        ("CLASS range % 2 * 0.5", 9, True),
        ("VALUE range % 2 = 0", 9, False),
    ],
)
def test_classes_or_values(db, target, rows, is_class):
    found = db.execute(
        f"EVALUATE (MINE MODEL PREDICTING {target} OF range FROM range({rows}) USING NEAREST NEIGHBORS) WITH FOLDS 2"
    )
    assert ("accuracy" in found.columns) == is_class


def test_a_nested_predict_streams_the_same_rows(db):
    db.execute(f"{MIXED}; CREATE MODEL m AS MINE MODEL PREDICTING flag OF x, y FROM t USING NAIVE BAYES")
    db.execute(
        "CREATE TABLE many AS SELECT range AS id, range % 9 AS x, ['yes', 'no', 'a', 'b'][1 + range // 70_000] AS y FROM range(250_000)"
    )
    for rest in ("", "WITH CLASS true HAVING probability > 0.2 LIMIT 99999 OFFSET 5", "ORDER BY probability LIMIT 3"):
        whole, streamed = (db.execute(form.format(f"PREDICT FROM many USING m {rest}")) for form in ("{}", "FROM ({})"))
        assert streamed.arrow() == whole.arrow()
    db.execute("BEGIN")
    kept = db.execute("CREATE TABLE kept AS WITH few AS (FROM many) FROM (PREDICT FROM few USING m)")
    db.execute("COMMIT")
    assert kept.notes == ["the model has not seen 'a', 'b' in y, and treats such as missing"]
    assert db.execute("SELECT count(prediction) FROM kept").fetchall() == [(250_000,)]


@given(st.integers(0, 999), st.sampled_from(["y", "v", "CLASS day"]), st.sampled_from(["", "PARTITION BY y"]))
@settings(max_examples=8)
def test_batches_predict_as_the_sql_function_does(db, seed, target, partition):
    db.execute(MIXED.replace("CREATE", "CREATE OR REPLACE"))
    of = f'OF id, x, flag, "a ""b", x * {seed % 3} AS twice FROM t WHERE "a ""b" IS DISTINCT FROM \'a\''
    db.execute(f"CREATE OR REPLACE MODEL m AS MINE TREE PREDICTING {target} {of} WITH PRUNE NONE")
    kind = ["DOUBLE", "FLOAT", "INTEGER", "DECIMAL(9, 1)"][seed % 4]
    text = f"PREDICT FROM (SELECT t.* REPLACE (x::{kind} AS x) FROM t, range(5) ORDER BY ALL) {partition} USING m"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "BATCH_ROWS", 100 + seed)
        whole, nested = db.execute(text), db.execute(f"FROM ({text})")
    assert (whole.arrow(), whole.notes) == (nested.arrow(), nested.notes)


def test_a_kept_model_is_not_read_again_and_follows_its_name(db, monkeypatch):
    create, text = "CREATE OR REPLACE MODEL {} AS MINE TREE PREDICTING {} OF x FROM t", "PREDICT FROM t USING m"
    db.execute(f"{MIXED}; {create.format('m', 'y')}")
    first, run, queries = db.execute(text).arrow(), db._database.run, []
    monkeypatch.setattr(db._database, "run", lambda *pieces, **how: queries.append(pieces) or run(*pieces, **how))
    assert db.execute(text).arrow() == first
    assert not queries
    assert db.execute(f"BEGIN; {create.format('m', 'flag')}; {text}").arrow() != first
    assert db.execute(f"ROLLBACK; {text}").arrow() == first
    db.execute("DROP MODEL m")
    monkeypatch.setattr(models, "_MOST_KEPT_BYTES", 100)
    assert db.execute(f"{create.format('m', 'y')}; {text}").arrow() == first
    assert not db._state.models


def test_kept_classes_follow_the_time_zone(db):
    db.execute("CREATE TABLE t AS SELECT range / 1 AS x, to_timestamp(range // 20) AS y FROM range(40)")
    db.execute(
        "SET TimeZone = 'UTC'; CREATE MODEL m AS MINE TREE PREDICTING CLASS y OF x FROM t; PREDICT FROM t USING m"
    )
    assert db.execute("SET TimeZone = 'Asia/Tokyo'; SELECT accuracy FROM (EVALUATE FROM t USING m)").fetchall() == [
        (1,)
    ]


@given(st.integers(0, 999), st.sampled_from(["CLASS y", "v"]), st.integers(1, 3), st.integers(1, 30))
@settings(max_examples=12)
def test_trees_of_categories_find_the_neighbours_that_a_scan_does(db, seed, target, keys, k):
    random, size = np.random.default_rng(seed), 400
    columns = {"x": random.normal(size=size).round(seed % 3), "y": random.integers(3, size=size)}
    for at, count in enumerate([*[16 + seed % 40] * keys, 2]):
        columns[f"c{at}"] = pa.array(random.integers(count, size=size).astype(str), mask=random.random(size) < 0.1)
    db.register("rows", pa.table({**columns, "v": random.normal(size=size)}))
    learner = f"MINE MODEL PREDICTING {target} OF x, COLUMNS('^c') FROM (FROM rows LIMIT 300) USING NEAREST NEIGHBORS"
    text = f"CREATE OR REPLACE MODEL m AS {learner} WITH K {k}; PREDICT FROM rows USING m"
    by_trees = db.execute(text).arrow()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(voting, "_MOST_KEYS", 0)
        assert db.execute(text).arrow() == by_trees


def test_trees_of_categories_reach_across_a_vector_of_huge_numbers(db):
    db.execute("CREATE TABLE t AS SELECT 'c' || i % 30 AS c, [1e12 * i, 0] AS v, i + 0.5 AS y FROM range(300) r(i)")
    db.execute("CREATE MODEL m AS MINE MODEL PREDICTING y OF c, v FROM t USING NEAREST NEIGHBORS WITH K 1")
    asked = "SELECT 'c1' AS c, [unnest([7.2e12, 1e15]), 1e12] AS v"
    assert db.execute(f"SELECT prediction FROM (PREDICT FROM ({asked}) USING m)").fetchall() == [(7.5,), (299.5,)]


def test_neighbours_say_how_to_use_a_stored_series(db):
    db.execute("CREATE SERIES s OF i FROM range(20) r(i) GROUP BY i % 4 AS id SEQUENCE BY i")
    with pytest.raises(mql.Error, match="no column that suits") as refusal:
        db.execute("MINE MODEL PREDICTING id FROM s USING NEAREST NEIGHBORS")
    assert "OF points" in refusal.value.hint
    assert db.execute("MINE MODEL PREDICTING id OF points FROM s USING NEAREST NEIGHBORS").fetchall()


@pytest.mark.parametrize("learner", ["TREE", "RULES"])
@pytest.mark.parametrize("collation", ["VARCHAR COLLATE nocase", "VARCHAR COLLATE noaccent", "default"])
def test_conditions_and_sql_hold_under_a_collation(db, learner, collation):
    if collation == "default":
        db.execute("SET default_collation = 'nocase'")
    db.execute(f"CREATE TABLE t (x {collation.replace('default', 'VARCHAR')}, y BOOLEAN)")
    db.execute(
        "INSERT INTO t SELECT ['a', 'A', '\u00e1', 'b', NULL][1 + range % 5], range % 5 IN (0, 3) FROM range(60)"
    )
    db.execute(f"CREATE MODEL m AS MINE {learner} PREDICTING y FROM t")
    for condition, count in db.execute("SELECT condition, lhs_count FROM m").fetchall():
        assert db.execute(f"SELECT count(*) FROM t WHERE {condition}").fetchall() == [(count,)]
    ((sql,),) = db.execute("SHOW SQL FOR m").fetchall()
    assert db.execute(f"SELECT bool_and(prediction = {sql}) FROM (PREDICT FROM t USING m)").fetchall() == [(True,)]


def test_classes_are_counted_whatever_the_collation(db):
    db.execute("CREATE TABLE t AS SELECT range % 3 AS x, ['a', 'A', 'b'][1 + x] COLLATE nocase AS y FROM range(60)")
    assert "auc" not in db.execute("EVALUATE (MINE TREE PREDICTING y FROM t)").columns


def test_a_named_class_is_not_rounded(db):
    db.execute("CREATE TABLE t AS SELECT range % 2 AS x, x AS y FROM range(8)")
    db.execute("CREATE MODEL m AS MINE TREE PREDICTING y FROM t")
    assert db.execute("PREDICT FROM (SELECT 1 AS x) USING m WITH CLASS 1.0").fetchall() == [(1, 1, 1.0)]
    with pytest.raises(mql.Error, match=r"no class 0\.6"):
        db.execute("PREDICT FROM t USING m WITH CLASS 0.6")


def test_sql_predicts_an_infinite_class(db):
    db.execute("CREATE TABLE t AS SELECT range % 3 AS x, ['-inf', '1', 'inf'][1 + x]::DOUBLE AS y FROM range(9)")
    db.execute("CREATE MODEL m AS MINE TREE PREDICTING CLASS y FROM t")
    ((sql,),) = db.execute("SHOW SQL FOR m").fetchall()
    assert db.execute(f"SELECT bool_and(y = {sql}) FROM t").fetchall() == [(True,)]


def test_a_condition_names_its_table_where_a_join_needs_that(db):
    join = "(SELECT n, n % 7 AS x, n % 7 > 2 AS y FROM range(20) r(n)) a JOIN (SELECT n, -n AS x FROM range(20) r(n)) b USING (n)"
    db.execute(f"CREATE MODEL m AS MINE TREE PREDICTING y OF a.x FROM {join}")
    leaves = db.execute("SELECT condition, lhs_count FROM m").fetchall()
    assert len(leaves) == 2
    for condition, count in leaves:
        assert len(db.execute(f"SELECT 1 FROM {join} WHERE {condition}")) == count
    ((sql,),) = db.execute("SHOW SQL FOR m").fetchall()
    assert db.execute(f"SELECT {sql} FROM (VALUES (1), (5)) new_rows(x)").fetchall() == [(False,), (True,)]


@pytest.mark.parametrize(
    "statement", ["MODEL {} USING NAIVE BAYES", "MODEL {} USING NEURAL NETWORK WITH LAYERS [2]", "TREE {}"]
)
def test_a_partition_does_not_learn_of_the_categories_and_classes_of_others(db, statement):
    db.execute("CREATE TABLE t AS FROM (VALUES (1, 'b', 'y'), (1, 'c', 'z'), (1, 'c', 'z'), (2, 'a', 'x')) t(p, v, y)")
    statement = "MINE " + statement.format("PREDICTING y OF v FROM t")
    together = db.execute(f"{statement} PARTITION BY p HAVING p = 1").fetchall()
    assert [row[1:] for row in together] == db.execute(f"{statement} WHERE p = 1").fetchall()


@pytest.mark.parametrize("statement", ["TREE {}", "RULES {}", "MODEL {} USING NAIVE BAYES"])
def test_a_partition_is_cross_validated_as_if_it_stood_alone(db, statement):
    db.execute(
        "CREATE TABLE t AS SELECT i % 2 AS p, hash(i) % 90 AS v, "
        "'c' || (3 - 3 * p + (v // 10 + (hash(i, 1) % 3 = 0)::INT) % 3) AS y FROM range(240) r(i)"
    )
    statement = "MINE " + statement.format("PREDICTING y OF v FROM t")
    together = db.execute(f"EVALUATE ({statement} PARTITION BY p) WITH FOLDS 3").fetchall()
    assert together == [
        (p, *db.execute(f"EVALUATE ({statement} WHERE p = {p}) WITH FOLDS 3").fetchall()[0]) for p in (0, 1)
    ]


@pytest.mark.parametrize("categories", [10, 20])
def test_one_huge_value_hides_no_neighbour(db, categories):
    rows = f"(SELECT if(i = 0, 1e12, i) AS x, 'c' || i % {categories} AS c, i + 0.5 AS y FROM range(400) r(i))"
    db.execute(f"CREATE MODEL m AS MINE MODEL PREDICTING y FROM {rows} USING NEAREST NEIGHBORS WITH K 1")
    assert not db.execute(f"PREDICT FROM {rows} USING m HAVING prediction <> y").fetchall()


def test_one_huge_value_leaves_other_classes_their_deviation(db):
    rows = "(VALUES (20, 'a'), (22, 'a'), (60, 'b'), (64, 'b'), (999999999, 'c')) t(age, y)"
    found = db.execute(f"MINE MODEL PREDICTING y FROM {rows} USING NAIVE BAYES HAVING feature = 'age'").fetchall()
    assert [row[-2:] for row in found[:2]] == [(21, 1), (62, 2)]


def test_a_target_may_begin_with_a_number(db):
    text = "SELECT coefficient FROM (MINE MODEL PREDICTING VALUE 100 * x OF x FROM range(5) r(x) USING LINEAR)"
    assert db.execute(text).fetchall()[1][0] == pytest.approx(100)


@given(st.integers(0, 1000))
@settings(max_examples=5)
def test_the_neighbours_of_many_partitions_show_what_each_would_alone(db, seed):
    random = np.random.default_rng(seed)
    keys, x = np.minimum(random.geometric(0.5, 400), 7), random.normal(size=400) * 10.0 ** (seed % 600 - 300)
    odd = np.where(keys % 2, random.choice([0.3, 0.1 + 0.2, np.inf], 400), random.integers(0, 9, 400))
    columns = {"p": keys, "x": x, "odd": pa.array(odd, mask=keys == 2), "kind": random.choice(["a", "b"], 400)}
    db.register("t", pa.table(columns))
    statement = "MINE MODEL PREDICTING kind OF x, odd, x > 0 AS sign, [p, 1] AS v FROM t USING NEAREST NEIGHBORS"
    alone = [(key, *row) for key in np.unique(keys) for row in db.execute(f"{statement} WHERE p = {key}").fetchall()]
    assert db.execute(f"{statement} PARTITION BY p").fetchall() == alone
