import gzip
import math
import os
import signal
import threading
import time
from contextlib import closing
from itertools import combinations

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.kernels.job import Job
from mql.kernels.networks.graphs import doubts, structure_of, unoriented
from mql.kernels.networks.inference import Elimination
from mql.kernels.networks.model import Cases, Knowledge, Network
from mql.kernels.networks.scores import Scorer
from mql.kernels.networks.search import exact_search, local_search
from tests.conftest import EXAMPLES
from tests.twins import networks as twin

SEEDS, SCORES = st.integers(0, 10**6), st.sampled_from(["BIC", "BDEU"])
BURGLARY = (EXAMPLES / "data/burglary.bif").read_text()


@pytest.fixture(scope="module")
def job():
    with closing(Job(2, 10**7, 2**30)) as job:
        yield job


def random_network(random, size, density=0.5, least_values=1, zeros=0.0):
    pairs = combinations(random.permutation(size).tolist(), 2)
    parents = structure_of([pair for pair in pairs if random.random() < density], size)
    sizes, tables = random.integers(least_values, 4, size), []
    for child, family in enumerate(parents):
        weights = random.random(sizes[[*family, child]]) ** 3 + 0.01
        weights[..., 1:] *= random.random(weights[..., 1:].shape) >= zeros
        tables.append(weights / weights.sum(axis=-1, keepdims=True))
    return Network(parents, tables)


def sample(random, network, rows):
    codes, left = np.zeros((len(network.parents), rows), np.int32), set(range(len(network.parents)))
    while left:
        child = min(v for v in left if left.isdisjoint(network.parents[v]))
        bounds = network.tables[child][tuple(codes[list(network.parents[child])])].cumsum(axis=-1)[..., :-1]
        codes[child] = (random.random((rows, 1)) > bounds).sum(axis=-1)
        left.remove(child)
    return Cases(codes, [table.shape[-1] for table in network.tables])


def knowledge_of(random, structure):
    """Some of what is true of the structure."""
    own, size = twin.edges(structure), len(structure)
    required = frozenset(edge for edge in sorted(own) if random.random() < 0.2)
    absent = [(a, b) for a in range(size) for b in range(size) if (a, b) not in own]
    return Knowledge(size, required, frozenset(edge for edge in absent if random.random() < 0.15))


def random_table(size, rows):
    random = np.random.default_rng(0)
    codes = sample(random, random_network(random, size, 2.5 / size, least_values=2), rows).codes
    return pa.table({f"v{at}": column for at, column in enumerate(codes)})


@given(SEEDS, st.sampled_from([1, 3, 50, 2500]), SCORES)
def test_scores_are_those_of_the_textbook(job, seed, rows, score):
    random = np.random.default_rng(seed)
    network = random_network(random, 6, 0.8)
    cases = sample(random, network, rows)
    expected = [
        twin.family_score(cases.codes.T.tolist(), cases.sizes, *family, score) for family in enumerate(network.parents)
    ]
    assert Scorer(job, cases, score).scores(enumerate(network.parents)) == pytest.approx(expected, abs=1e-6)


@given(SEEDS, st.integers(1, 4), st.integers(0, 3), SCORES)
def test_exact_search_finds_the_best_of_all_structures(job, seed, size, most, score):
    random = np.random.default_rng(seed)
    network = random_network(random, size, 0.7)
    cases, knowledge = sample(random, network, 150), knowledge_of(random, network.parents)
    knowledge = knowledge._replace(most_parents=max(most, *map(len, structure_of(knowledge.required, size))))
    found, rows = exact_search(Scorer(job, cases, score), knowledge), cases.codes.T.tolist()
    assert twin.is_acyclic(found) and twin.obeys(found, knowledge)
    assert twin.total_score(rows, cases.sizes, found, score) == pytest.approx(
        twin.best_score(rows, cases.sizes, knowledge, score), abs=1e-5
    )


@pytest.mark.parametrize("seed", range(10))
def test_local_search_obeys_and_comes_close_to_the_best(job, seed):
    random = np.random.default_rng(seed)
    network = random_network(random, 12, 0.25, least_values=2)
    scorer, knowledge = Scorer(job, sample(random, network, 2000), "BIC"), knowledge_of(random, network.parents)
    knowledge = knowledge._replace(most_parents=4)
    found, best = local_search(scorer, knowledge, seed), exact_search(scorer, knowledge)
    assert twin.is_acyclic(found) and twin.obeys(found, knowledge)
    assert sum(scorer.scores(enumerate(found))) == pytest.approx(sum(scorer.scores(enumerate(best))), rel=1e-3)


@given(SEEDS, st.integers(1, 6), st.sampled_from([0, 0.5]))
def test_inference_agrees_with_the_joint_distribution(seed, size, zeros):
    random = np.random.default_rng(seed)
    network, roles = random_network(random, size, zeros=zeros), random.integers(4, size=size)
    seen, chosen = (
        {v: int(random.integers(network.tables[v].shape[-1])) for v in range(size) if roles[v] == role}
        for role in (0, 1)
    )
    for target in range(size):
        found, expected = (
            Elimination(network, target, seen, chosen).distribution(),
            twin.distribution(network, target, seen, chosen),
        )
        assert found is None if expected is None else found == pytest.approx(expected)


def test_very_unlikely_evidence_is_not_impossible():
    network = Network([(), *[(0,)] * 199], [np.array([0.25, 0.75]), *[np.array([[1e-9, 1 - 1e-9]] * 2)] * 199])
    assert Elimination(network, 0, dict.fromkeys(range(1, 200), 0), {}).distribution() == pytest.approx([0.25, 0.75])


@given(SEEDS, st.sampled_from([0.4, 0.6, 0.8]))
def test_loose_edges_are_those_that_an_equivalent_network_turns(seed, density):
    random = np.random.default_rng(seed)
    parents = random_network(random, 5, density).parents
    knowledge = knowledge_of(random, parents)
    rivals = [twin.edges(other) for other in twin.equivalents(parents) if twin.obeys(other, knowledge)]
    assert unoriented(parents, knowledge) == twin.edges(parents) - set.intersection(*rivals)


@given(SEEDS, st.integers(1, 2), st.integers(0, 1))
def test_an_answer_without_doubts_holds_in_every_equivalent_network(seed, settings, observations):
    random = np.random.default_rng(seed)
    network = random_network(random, 5, 0.4, least_values=2)
    chosen, seen = dict.fromkeys(range(settings), 0), dict.fromkeys(range(2, 2 + observations), 0)
    if doubts(network.parents, unoriented(network.parents, Knowledge(5)), [4], seen, chosen):
        return
    joint = np.reshape(list(twin.joint(network, {}).values()), [table.shape[-1] for table in network.tables])
    for parents in twin.equivalents(network.parents):
        margins = [np.einsum(joint, range(5), [*family, child]) for child, family in enumerate(parents)]
        rival = Network(parents, [margin / margin.sum(axis=-1, keepdims=True) for margin in margins])
        assert twin.distribution(rival, 4, seen, chosen) == pytest.approx(twin.distribution(network, 4, seen, chosen))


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
    timer, start = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)), time.monotonic()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            db.execute("MINE NETWORK FROM t WITH MAXPARENTS 11")
    finally:
        timer.cancel()
    assert time.monotonic() - start < 3
    assert db.execute("SELECT 1").fetchall() == [(1,)]
