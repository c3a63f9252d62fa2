"""PARTITION BY and SAMPLE, on more rows and in more forms than test_specs.py derives from the examples."""

import pytest

import mql

STATEMENTS = [
    "MINE ITEMSETS FROM {} GROUP BY id MEASURE x WITH SUPPORT 0.2",
    "MINE CLOSED ITEMSETS OF item, x FROM {} WITH SUPPORT 0.1",
    "MINE MAXIMAL ITEMSETS OF [item, 'z'] FROM {} WITH SUPPORT 0.1",
    "MINE RULES FROM {} GROUP BY id WITH SUPPORT 0.2 CONFIDENCE 0.5 HAVING lift > 0.9",
    "MINE SEQUENCES FROM {} GROUP BY id SEQUENCE BY t WITH SUPPORT 0.3 MAXSTEP 2",
    "MINE RULES FROM {} GROUP BY id SEQUENCE BY t WITH SUPPORT 0.3",
    "FIND BASKETS MATCHING ['a', 'b'] FROM {} GROUP BY id",
    "FIND BASKETS MATCHING [['a'], ['b']] FROM {} GROUP BY id SEQUENCE BY t",
    "FIND CONFOUNDERS FOR ['a'] => ['b'] FROM {} GROUP BY id",
    "MINE DIFFERENCES FOR id % 2 = 0 FROM {} GROUP BY id WITH SUPPORT 0.2",
    "MINE CLUSTERS OF x, t FROM {} USING KMEANS WITH K 2",
    "FIND SUBSEQUENCES NEAR [1, 2] WITHIN 2 OF x FROM {} GROUP BY id SEQUENCE BY t",
    "PREDICT FROM {} GROUP BY id USING advice",
    "EVALUATE FROM {} GROUP BY id USING advice",
    "MINE PAIRS FROM {} GROUP BY id AMONG SIZE WITH SUPPORT 0.2",
]


@pytest.fixture
def log(db):
    db.execute(
        """CREATE TABLE log AS SELECT range // 5 AS id, range % 5 AS t, chr(97 + (range * range // 7 % 4)::INT) AS item,
               range * 7 % 4 AS x, DATE '2026-01-01' + (range // 10)::INT AS day, nullif(range // 5 % 3, 2) AS shop
           FROM range(300);
           CREATE MODEL advice AS MINE RULES FROM log GROUP BY id WITH SUPPORT 0.2"""
    )
    return db


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_partition_is_mined_as_if_alone(log, statement):
    expected = []
    for shop in (0, 1, None):
        rows = log.execute(statement.format("log WHERE shop IS NOT DISTINCT FROM $shop"), {"shop": shop}).fetchall()
        expected += [(shop, *row) for row in rows]
    assert expected
    assert sorted(log.execute(statement.format("log PARTITION BY shop")).fetchall(), key=str) == sorted(
        expected, key=str
    )


@pytest.mark.parametrize("statement", [statement for statement in STATEMENTS if "USING advice" in statement])
def test_an_empty_source_has_no_partitions_for_a_model(log, statement):
    assert log.execute(statement.format("log WHERE false PARTITION BY shop")).fetchall() == []


@pytest.mark.parametrize(("noun", "sides"), [("ITEMSETS", "items"), ("RULES", "lhs, rhs")])
def test_compare_lists_each_pattern_for_each_partition(log, noun, sides):
    statement = f"MINE {noun} FROM log GROUP BY id MEASURE x PARTITION BY shop WITH SUPPORT"
    compared = log.execute(f"{statement} 0.6 COMPARE").fetchall()
    expected = log.execute(f"FROM ({statement} COUNT 1) SEMI JOIN ({statement} 0.6) USING ({sides})").fetchall()
    assert len(expected) > len(log.execute(f"{statement} 0.6").fetchall())
    assert sorted(compared, key=str) == sorted(expected, key=str)


def test_compare_gives_null_for_what_a_partition_cannot_measure(db):
    source = "(VALUES (1, ['a', 'b']), (2, ['c'])) t(p, items)"
    rows = db.execute(
        f"SELECT p, count, confidence FROM (MINE RULES FROM {source} PARTITION BY p WITH SUPPORT 1 COMPARE)"
    )
    assert rows.fetchall() == [(1, 1, 1), (1, 1, 1), (2, 0, None), (2, 0, None)]


def test_max_patterns_counts_partitions_together(log):
    log.execute("SET max_patterns = 20")
    with pytest.raises(mql.Error, match="max_patterns"):
        log.execute("MINE ITEMSETS FROM log GROUP BY id PARTITION BY shop WITH SUPPORT COUNT 1")


@pytest.mark.parametrize(("amount", "groups"), [("10%", 6), ("0.251", 16), ("COUNT 7", 7), ("COUNT 999", 60)])
def test_a_sample_takes_whole_groups(log, amount, groups):
    rows = log.execute(f"MINE ITEMSETS OF t FROM log GROUP BY id WITH SUPPORT COUNT 1 SAMPLE {amount}").fetchall()
    assert {row[1] for row in rows} == {groups}


def test_a_sample_depends_on_its_seed_alone(log):
    def sample(seed, source="log"):
        return log.execute(
            f"FIND BASKETS MATCHING [0] OF t FROM {source} GROUP BY id WITH SAMPLE 20% SEED {seed}"
        ).fetchall()

    assert sample(1) == sample(1, "(FROM log ORDER BY item)") != sample(2)


@pytest.mark.parametrize("seed", range(5))
def test_a_null_key_takes_no_place_in_a_sample(db, seed):
    source = "(VALUES (NULL, 'a'), (1, 'a'), (2, 'a'), (3, 'a')) AS sales(id, item)"
    found = db.execute(f"MINE ITEMSETS FROM {source} GROUP BY id WITH SUPPORT 100% SAMPLE COUNT 2 SEED {seed}")
    assert found.fetchall() == [(["a"], 2, 1)]


def test_ordering_keeps_a_column_of_any_name(db):
    rows = db.execute("MINE OUTLIERS FROM (VALUES (10), (30), (20)) t(__mql_place) ORDER BY 1 DESC").fetchall()
    assert [row[0] for row in rows] == [30, 20, 10]


@pytest.mark.parametrize("choice", ["USING SAMPLE 500 ROWS", "ORDER BY random() LIMIT 500"])
def test_a_source_that_changes_from_reading_to_reading(db, choice):
    db.execute("CREATE TABLE t AS SELECT DATE '2024-01-01' + i::INTEGER AS date, sin(i) AS x FROM range(1000) r(i)")
    db.execute("CREATE CALENDAR always AS date > '2000-01-01'; CREATE CALENDAR never AS date < '2000-01-01'")
    statement = f"MINE OUTLIERS OF x FROM (FROM t {choice})"
    assert [len(db.execute(f"{statement} DURING {name}")) for name in ("always", "never")] == [500, 0]
    with pytest.raises(mql.Error, match="the same rows each time"):
        db.execute(f"{statement} WITH SAMPLE COUNT 100")
    assert len(db.execute(f"WITH once AS (FROM t {choice}) MINE OUTLIERS OF x FROM once WITH SAMPLE COUNT 100")) == 100


@pytest.mark.parametrize("condition", ["isodow(date) < 6", "day(date) = 1", "year(date) = 1900", "date > '2020-02-03'"])
@pytest.mark.parametrize("more", ["", "NULL, DATE '1969-12-31'", "DATE 'infinity'", "DATE '0001-01-01 (BC)'"])
def test_during_keeps_what_where_does_for_few_dates_and_many(db, condition, more):
    dates = f"[DATE '2020-01-01' + day::INTEGER FOR day IN range(100)] || [{more}]"
    db.execute(f"CREATE OR REPLACE TABLE days AS SELECT unnest({dates}) AS date, [1] AS items")
    db.execute(f"CREATE OR REPLACE CALENDAR chosen AS {condition}")
    statement = "FIND BASKETS MATCHING [1] FROM days"
    assert db.execute(f"{statement} DURING chosen").arrow() == db.execute(f"{statement} WHERE {condition}").arrow()
