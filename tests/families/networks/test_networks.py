import gzip
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.families.networks import inputs, operator
from tests.conftest import EXAMPLES
from tests.families.networks.test_kernels import random_network, sample
from tests.support.interrupting import interrupted

BURGLARY = (EXAMPLES / "data/burglary.bif").read_text()


def random_table(size, rows):
    random = np.random.default_rng(0)
    codes = sample(random, random_network(random, size, 2.5 / size, least_values=2), rows).codes
    return pa.table({f"v{at}": column for at, column in enumerate(codes)})


@pytest.mark.parametrize(
    "rest",
    [
        "WITH BINS 3",
        "WITH SCORE BDEU",
        "WITH REQUIRE [['c', 'a']] FORBID [['b', 'c']]",
        "WITH EDGES [['a', 'b'], ['c', 'b']]",
    ],
)
@given(st.integers(0, 1000))
@settings(max_examples=6)
def test_small_partitions_together_get_the_edges_of_each_alone(db, monkeypatch, rest, seed):
    random = np.random.default_rng(seed)
    keys, a = random.geometric(0.3, 150), random.integers(0, 30, 150)
    b, c = pa.array(a // 10, mask=random.random(150) < 0.1), (a // 3 + random.integers(0, 2, 150)).astype(str)
    db.register("t", pa.table({"p": keys, "a": pa.array(a, mask=a == 7), "b": b, "c": c, "d": a % 2, "e": a % 2}))

    def edges(few_rows):
        for module in (inputs, operator):
            monkeypatch.setattr(module, "FEW_ROWS", few_rows)
            monkeypatch.setattr(module, "ROWS_TOGETHER", 60)
        return db.execute(f"MINE NETWORK OF a, b, c, d, e FROM t PARTITION BY p {rest}").fetchall()

    assert edges(40) == edges(0) != []


@pytest.mark.parametrize("rest", ["", "WITH REQUIRE [['2', '0']] FORBID [['0', '1']]", "WITH EDGES [['0', '1']]"])
@given(st.integers(0, 1000))
@settings(max_examples=6)
def test_small_partitions_of_baskets_together_get_the_edges_of_each_alone(db, monkeypatch, rest, seed):
    random = np.random.default_rng(seed)
    keys = random.geometric(0.2, 200).tolist()
    baskets = [[(key + item) % 6 for item in range(random.integers(key % 5 + 1))] for key in keys]
    db.register("t", pa.table({"p": keys, "items": baskets}))

    def edges(few_rows):
        for module in (inputs, operator):
            monkeypatch.setattr(module, "FEW_ROWS", few_rows)
            monkeypatch.setattr(module, "ROWS_TOGETHER", 100)
        return db.execute(f"MINE NETWORK OF items FROM t PARTITION BY p {rest}").fetchall()

    assert edges(35) == edges(0) != []


def test_a_probability_meets_its_own_threshold(db):
    db.execute("LOAD NETWORK n FROM $p", {"p": EXAMPLES / "data/burglary.bif"})
    rows = db.execute("INFER john, mary GIVEN alarm = 'yes' USING n").fetchall()
    assert [probability for *_, probability in rows] == [0.9, 0.1, 0.7, 0.3]


@pytest.mark.parametrize("size", [6, 20])
def test_threads_and_the_order_of_rows_change_nothing(db, size):
    db.register("t", random_table(size, 3000))
    results = []
    for threads, source in ((1, "t"), (3, "(FROM t ORDER BY v3 DESC, v1)")):
        db.execute(f"SET threads = {threads}; CREATE OR REPLACE MODEL m AS MINE NETWORK FROM {source}")
        results.append(
            [db.execute(text).fetchall() for text in ("FROM m", "INFER * USING m", f"EVALUATE FROM {source} USING m")]
        )
    assert results[0] == results[1] and results[0][0]


@pytest.mark.parametrize("clauses", ["OF a, b, c", "OF ['y' || c, 'x' || c, 'p' || p] AS items"])
def test_a_partition_is_mined_as_if_alone(db, clauses):
    db.execute(
        "CREATE TABLE t AS SELECT range % 20 AS p, range AS a, range // 7 AS b, range // 700 AS c FROM range(2000)"
    )
    together = db.execute(f"MINE NETWORK {clauses} FROM t PARTITION BY p").fetchall()
    alone = [
        (p, *row) for p in range(20) for row in db.execute(f"MINE NETWORK {clauses} FROM t WHERE p = {p}").fetchall()
    ]
    assert together == alone != []


def test_during_filters_as_where_does(db):
    db.execute(
        "CREATE TABLE t AS SELECT DATE '2020-01-01' + range::INT AS day, range % 2 AS a, range % 4 AS b FROM range(400)"
    )
    db.execute("CREATE CALENDAR early AS day(date) < 10")
    during, where = (
        db.execute(f"MINE NETWORK OF a, b FROM t {clause}").fetchall()
        for clause in ("DURING early", "WHERE day(day) < 10")
    )
    assert during == where != []


def test_long_list_and_wide_sources_agree(db):
    db.execute(
        "CREATE TABLE wide AS SELECT range AS id, range % 2 = 0 AS a, range % 4 = 0 AS b, range % 8 < 3 AS c FROM range(200)"
    )
    db.execute(
        "CREATE TABLE lists AS SELECT id, [if(a, 'a', NULL), if(b, 'b', NULL), if(c, 'c', NULL)] AS items FROM wide"
    )
    results = []
    for source in ("wide", "lists", "(SELECT id, unnest(items) AS item FROM lists) GROUP BY id"):
        db.execute(f"CREATE OR REPLACE MODEL m AS MINE NETWORK FROM {source}")
        results.append(
            [
                db.execute(text).fetchall()
                for text in ("FROM m", "INFER a GIVEN c = true USING m", f"EVALUATE FROM {source} USING m")
            ]
        )
    assert results[0] == results[1] == results[2]


def test_evaluate_by_hand(db):
    db.execute("CREATE MODEL m AS MINE NETWORK FROM (VALUES ('x'), ('x'), ('x'), ('y')) v(a) WITH EDGES []")
    likelihood = math.log(3.5 / 5) + math.log(1.5 / 5)
    (found,) = db.execute("EVALUATE FROM (VALUES ('x'), ('y')) v(a) USING m").fetchall()
    assert found == pytest.approx((2, likelihood, likelihood - math.log(2) / 2))
    assert db.execute("EVALUATE FROM (SELECT 'x' AS a) WHERE false USING m").fetchall() == [(0, None, None)]


@pytest.mark.parametrize(
    "value",
    [
        "NULL",
        "NULL::DOUBLE",
        "'nan'::DOUBLE",
        "if(n < 5, 'inf'::DOUBLE, n)",
        "(n % 3 / 10)::FLOAT",
        "n::HUGEINT << 80",
        "(n / 7)::DECIMAL(9, 2)",
        "['?', '', '<=50K', 'it''s', NULL][n % 5 + 1]",
        "DATE '2020-01-01' + n::INT % 2",
        "'x'::BLOB",
        "{'k': n % 2}",
        "n % 2 = 0",
    ],
)
def test_every_value_that_is_shown_can_be_given(db, value):
    db.execute(
        f"CREATE TABLE t AS SELECT {value} AS a, n % 2 AS b FROM range(30) r(n); CREATE MODEL m AS MINE NETWORK OF a, b FROM t"
    )
    assert db.execute("EVALUATE FROM t USING m").fetchall()[0][0] == 30
    for _, shown, _ in db.execute("INFER a USING m").fetchall():
        term, parameters = ("IS NULL", {}) if shown is None else ("= $v", {"v": shown})
        assert db.execute(f"INFER a GIVEN a {term} USING m HAVING probability > 0", parameters).fetchall() == [
            ("a", shown, 1.0)
        ]


def test_answers_outlast_the_connection(tmp_path):
    questions = [
        "FROM m",
        "INFER * GIVEN age = 30 USING m",
        "INFER age SETTING salary = 80000 USING m",
        "EVALUATE FROM t USING m",
        "INFER * GIVEN john = 'calls' USING b",
    ]
    with mql.connect(tmp_path / "kept.duckdb") as db:
        db.execute(
            "LOAD TABLE t FROM $p; CREATE MODEL m AS MINE NETWORK FROM t WITH BINS 4",
            {"p": EXAMPLES / "data/customers.csv"},
        )
        db.execute("LOAD NETWORK b FROM $p", {"p": EXAMPLES / "data/burglary.bif"})
        before = [(result.fetchall(), result.notes) for result in map(db.execute, questions)]
    with mql.connect(tmp_path / "kept.duckdb", read_only=True) as db:
        assert [(result.fetchall(), result.notes) for result in map(db.execute, questions)] == before


def test_bif_dialects_agree(db, folder):
    (folder / "rows.bif.gz").write_bytes(
        gzip.compress(b"""
        variable a { type discrete [ 2 ] { <5, Asy/Patch }; } variable b { type discrete[3] { x, table, 12+ }; }
        probability ( a ) { table 0.25, 0.75; }
        probability ( b | a ) { (Asy/Patch) 0, 5e-1, 0.5; default 0.5, 0.25, 0.25; } // The end""")
    )
    (folder / "table.bif").write_text("""
        network "Old style" { property "a; b" ; } /* No commas,
        and no bar. */ variable "a" { type discrete[2] { "<5" "Asy/Patch" }; property position = (1, 2) ; }
        variable "b" { type discrete[3] { "x" "table" "12+" }; }
        probability ( "b" "a" ) { table 0.5 0 0.25 0.5 0.25 0.5 ; } probability ( "a" ) { table 0.25 0.75 ; }""")
    for file in ("rows.bif.gz", "table.bif"):
        rows = db.execute(f"LOAD OR REPLACE NETWORK n FROM '{file}'; INFER b USING n").fetchall()
        assert {value: p for _, value, p in rows} == pytest.approx({"x": 0.125, "table": 0.4375, "12+": 0.4375})
        with pytest.raises(mql.Error, match="impossible"):
            db.execute("INFER a GIVEN a = 'Asy/Patch' AND b = 'x' USING n")


def test_a_network_of_booleans_evaluates_zeros_and_ones(db):
    db.execute("CREATE TABLE t AS SELECT n % 3 = 0 AS a, n % 6 = 0 AS b FROM range(60) r(n)")
    db.execute("CREATE MODEL n AS MINE NETWORK FROM t")
    numbers = db.execute("EVALUATE FROM (SELECT a::INT AS a, b::DOUBLE AS b FROM t) USING n")
    assert (numbers.fetchall(), numbers.notes) == (db.execute("EVALUATE FROM t USING n").fetchall(), [])


def test_a_loaded_network_evaluates_booleans(db, folder):
    (folder / "n.bif").write_text(
        "variable a { type discrete [ 2 ] { TRUE, FALSE }; } probability ( a ) { table 1, 0; }"
    )
    db.execute("LOAD NETWORK n FROM 'n.bif'")
    assert db.execute("EVALUATE FROM (SELECT true AS a) USING n").fetchall() == [(1, 0, 0)]
    assert db.execute("EVALUATE FROM (SELECT false AS a) USING n").fetchall() == [(1, -math.inf, -math.inf)]


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("0.001, 0.999; }", "0.5, 0.9; }", "line 8 .* not a distribution"),
        ("0.001, 0.999; }", "nan, 1; }", "not a distribution"),
        ("0.001, 0.999; }", "1; }", "expected 2 numbers"),
        ("(yes, no) 0.94, 0.06;", "", r"no probabilities for \(yes, no\)"),
        ("(yes, no)", "(yes)", "expected 2 values"),
        ("(yes, no)", "(yes, maybe)", "no value maybe"),
        ("john | alarm", "john | alarms", "did you mean alarm"),
        ("john | alarm", "mary | alarm", "already"),
        ("( burglary ) { table", "( burglary | john ) { default", "cycle"),
        ("[ 2 ]", "[ 3 ]", "but lists"),
        ("variable john", "variable mary", "twice"),
        (BURGLARY, "", "no variable"),
    ],
    ids=lambda text: text[:20],
)
def test_faults_of_a_file_are_named(db, folder, right, wrong, words):
    (folder / "n.bif").write_text(BURGLARY.replace(right, wrong))
    with pytest.raises(mql.Error, match=words):
        db.execute("LOAD NETWORK n FROM 'n.bif'")


def test_a_damaged_file_loads_or_is_an_error(db, folder):
    for start in range(0, len(BURGLARY), 7):
        (folder / "n.bif").write_text(BURGLARY[:start] + BURGLARY[start + 1 + start % 40 :])
        try:
            db.execute("LOAD OR REPLACE NETWORK n FROM 'n.bif'; INFER * USING n")
        except mql.Error as error:
            assert error.hint and error.line


def test_the_sandbox_refuses_files():
    with mql.connect(sandbox=True) as db, pytest.raises(mql.Error, match="sandbox"):
        db.execute("LOAD NETWORK n FROM $p", {"p": EXAMPLES / "data/burglary.bif"})


def test_too_much_is_refused_beforehand(db):
    db.execute(f"CREATE TABLE t AS SELECT {', '.join(f'range % 10 AS v{at}' for at in range(201))} FROM range(10)")
    with pytest.raises(mql.Error, match="at most 200"):
        db.execute("MINE NETWORK FROM t")
    with pytest.raises(mql.Error, match="memory_limit"):
        db.execute(
            "CREATE MODEL m AS MINE NETWORK OF * EXCLUDE (v200) FROM t WITH EDGES $e",
            {"e": [[f"v{at}", "v0"] for at in range(1, 25)]},
        )
    grid = [[f"v{at}", f"v{at + step}"] for at in range(196) for step in (1, 14) if at + step < 196]
    db.execute("CREATE MODEL m AS MINE NETWORK OF * EXCLUDE (v200) FROM t WITH EDGES $e", {"e": grid})
    with pytest.raises(mql.Error, match="memory_limit"):
        db.execute("INFER v195 USING m")


def test_infer_is_still_a_name_in_sql(db):
    db.execute("CREATE TABLE infer AS SELECT 1 AS infer; CREATE INDEX i ON infer USING art (infer)")
    assert db.execute("SELECT (infer) FROM (infer JOIN infer b USING (infer))").fetchall() == [(1,)]


def test_ctrl_c_stops_the_search(db):
    db.register("t", random_table(12, 400_000))
    db.execute("MINE NETWORK OF v0, v1 FROM t")
    with interrupted():
        db.execute("MINE NETWORK FROM t WITH MAXPARENTS 11")
    assert db.execute("SELECT 1").fetchall() == [(1,)]


VARIABLES = "".join(f"variable {name} {{ type discrete [ 2 ] {{ y, n }}; }}\n" for name in "ab")


@pytest.mark.parametrize(
    ("block", "message"),
    [("", "b has no probabilities"), ("probability ( b | a, a ) { table 0.5, 0.5; }", "b has too many parents")],
)
def test_a_variable_of_a_bif_file_needs_one_sound_table(db, folder, block, message):
    (folder / "n.bif").write_text(f"network n {{ }}\n{VARIABLES}probability ( a ) {{ table 0.5, 0.5; }}\n{block}")
    with pytest.raises(mql.Error, match=message):
        db.execute("LOAD NETWORK n FROM 'n.bif'")


def test_a_guess_at_a_bif_file_s_encoding_is_told(db, folder):
    tables = "".join(f"probability ( {name} ) {{ table 0.5, 0.5; }}\n" for name in "ab")
    (folder / "n.bif").write_text(f"// Größe und Länge\nnetwork n {{ }}\n{VARIABLES}{tables}", "cp1252")
    assert "1252" in " ".join(db.execute("LOAD NETWORK n FROM 'n.bif'").notes)
