"""PREDICT ... PREDICTING, and networks written as BIF."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.kernels.job import Job
from mql.kernels.networks import posteriors
from mql.kernels.networks.model import Network
from tests.conftest import EXAMPLES


def by_enumeration(network, target, row):
    weights = np.zeros(network.tables[target].shape[-1])
    for case in itertools.product(*(range(table.shape[-1]) for table in network.tables)):
        if all(code in (-1, case[at]) or at == target for at, code in enumerate(row)):
            families = enumerate(zip(*network, strict=True))
            weights[case[target]] += np.prod([table[*(case[v] for v in (*own, at))] for at, (own, table) in families])
    return weights / weights.sum()


@given(st.integers(0, 10_000), st.sampled_from([1, posteriors.CELLS_AT_ONCE]))
def test_posteriors_are_those_of_the_joint_distribution(seed, cells):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 4, random.integers(1, 7))
    ranks = random.permutation(len(sizes))
    parents = [tuple(v for v in range(len(sizes)) if ranks[v] < rank and random.random() < 0.5) for rank in ranks]
    tables = [random.dirichlet(np.ones(size), sizes[list(own)]) for size, own in zip(sizes, parents, strict=True)]
    network, target = Network(parents, tables), int(random.integers(len(sizes)))
    codes = random.integers(-1, sizes[:, None], (len(sizes), 8))
    with mock.patch.object(posteriors, "CELLS_AT_ONCE", cells):
        odds = np.exp(posteriors.log_posteriors(Job(1, 1000, 1e9, lambda: None), network, target, codes))
    assert np.allclose(
        odds / odds.sum(axis=1, keepdims=True), [by_enumeration(network, target, row) for row in codes.T]
    )


def test_numbers_ranges_truths_and_expressions_are_read_as_infer_reads_them(db):
    db.execute(
        "CREATE TABLE t AS SELECT i % 3 AS k, i / 2 AS x, i % 5 AS j, nullif(i % 3 + i // 60 + (i % 5 > 2)::INT, 0) AS y "
        "FROM range(100) r(i);"
        "CREATE MODEL net AS MINE NETWORK OF k, x, j > 2 AS late, y FROM t WITH EDGES [['k', 'y'], ['x', 'y'], ['late', 'y']]"
    )
    for row, evidence in {
        "2 AS k, 40.2 AS x, 4 AS j, 'ignored'::VARCHAR AS other, 1 AS y": "k = 2 AND x = 40.2 AND late = true",
        "1.0 AS K, -5 AS x, NULL AS j, 'ignored' AS y": "k = 1 AND x = -5",
        "7 AS k, 'nan'::DOUBLE AS x, 0 AS j": "late = false",
    }.items():
        known = dict(db.execute(f"SELECT value, probability FROM (INFER y GIVEN {evidence} USING net)").fetchall())
        result = db.execute(f"PREDICT FROM (SELECT {row}) USING net PREDICTING y WITH CLASS 2")
        assert result.fetchall()[0][-1] == pytest.approx(known["2"] / (1 - known[None]))
    assert result.notes == ["the model has not seen '7' in k, and treats such as missing"]
    assert db.execute("SELECT count, accuracy > 0.8 FROM (EVALUATE FROM t USING net PREDICTING y)").fetchall() == [
        (*db.execute("SELECT count(y) FROM t").fetchall()[0], True)
    ]


def test_impossible_evidence_gets_the_overall_probabilities(db, folder):
    (folder / "n.bif").write_text(
        "variable a { type discrete [2] {TRUE, FALSE}; } variable b { type discrete [2] {on, off}; }"
        "probability (a) { table 0.2, 0.8; } probability (b | a) { default 1, 0; }"
    )
    result = db.execute("LOAD NETWORK n FROM 'n.bif'; PREDICT FROM (SELECT 'off' AS b) USING n PREDICTING a")
    assert result.fetchall() == [("off", "FALSE", pytest.approx(0.8))]
    assert "impossible together" in result.notes[-1]
    named = db.execute("PREDICT FROM (SELECT 'on' AS b) USING n PREDICTING a WITH CLASS true")
    assert named.fetchall() == [("on", "FALSE", pytest.approx(0.2))]
    assert db.execute("PREDICT FROM (SELECT true AS a) USING n PREDICTING b").fetchall() == [(True, "on", 1.0)]
    assert db.execute("PREDICT FROM (SELECT 1 AS z) USING n PREDICTING a").fetchall()[0][1] == "FALSE"


def test_a_network_comes_back_from_bif(db, folder):
    db.execute("LOAD NETWORK house FROM $path", {"path": EXAMPLES / "data/burglary.bif"})
    db.execute(
        "CREATE TABLE t AS SELECT ['a, b', '', ' x;', '// y', 'table'][i % 5 + 1] AS \"odd (name)\", i % 2 AS property "
        "FROM range(23) r(i); CREATE MODEL odd AS MINE NETWORK FROM t WITH EDGES [['odd (name)', 'property']]"
    )
    for name in ("house", "odd"):
        db.execute(f"COPY MODEL {name} TO 'n.bif'; LOAD OR REPLACE NETWORK back FROM 'n.bif'")
        assert db.execute("INFER * USING back").fetchall() == db.execute(f"INFER * USING {name}").fetchall()
    db.execute("CREATE MODEL quotes AS MINE NETWORK OF '\"' || property AS q FROM t")
    with pytest.raises(mql.Error, match="BIF cannot hold"):
        db.execute("COPY MODEL quotes TO 'q.bif'")
    assert not (folder / "q.bif").exists()
