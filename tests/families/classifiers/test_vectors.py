"""Nearest neighbours over vectors and series."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.families.classifiers import voting
from tests.families.classifiers import twin
from tests.support.changed_models import mutations
from tests.support.scale import little_capacity, outcome

NEIGHBOURS = "USING NEAREST NEIGHBORS"
ROWS = """
SELECT i % 2 AS p, 'kind ' || i % 3 AS y, i % 3 * 10 + i % 5 / 4 AS amount, 'shop ' || i % 4 AS shop, hash(i) % 90 / 1 AS x,
    [sin(j * (1 + i % 3) / 4 + i / 40) FOR j IN range(20)]::FLOAT[] AS v
FROM range(120) r(i)"""


@pytest.fixture
def t(db):
    db.execute(f"CREATE TABLE t AS {ROWS}")
    return db


def as_lists(series):
    """With NULL for each NaN, and for a list of nothing else."""
    if np.isnan(series).all():
        return None
    return [as_lists(part) for part in series] if series.ndim else float(series)


@settings(max_examples=25)
@given(st.randoms(), st.integers(1, 3), st.integers(1, 8), st.integers(1, 6), st.booleans(), st.sampled_from([0, 0.15]))
def test_votes_equal_the_twin(random, channels, length, k, normalize, gaps):
    draw, warp = np.random.default_rng(random.randrange(1000)), random.choice([0, 0, 25, 50, 100])
    series = draw.integers(-2, 3, (random.randint(5, 18), channels, length)) * random.choice([1.0, 0.1, 1e9])
    series[(draw.random(series.shape) < gaps) | (draw.random((len(series), channels, 1)) < gaps)] = np.nan
    series[0], targets = 1, draw.integers(0, 3, len(series)).tolist()
    kind = pa.list_(pa.float64()) if channels == 1 else pa.list_(pa.list_(pa.float64()))
    table = pa.table(
        {"v": pa.array([as_lists(one[0] if channels == 1 else one) for one in series], kind), "y": targets}
    )
    with mql.connect() as db, pytest.MonkeyPatch.context() as patch:
        patch.setattr(voting, "_MOST_INPUTS_FOR_A_TREE", random.choice([0, 100]))
        db.register("known", table[:-4])
        db.register("asked", table[-4:])
        options = f"K {k} WARP {warp}% {'NORMALIZE' if normalize else ''}"
        db.execute(f"CREATE MODEL m AS MINE MODEL PREDICTING VALUE y OF v FROM known {NEIGHBOURS} WITH {options}")
        found = db.execute("SELECT prediction FROM (PREDICT FROM asked USING m)").fetchall()
    for (prediction,), query in zip(found, series[-4:], strict=True):
        squares = twin.vector_squares(series[:-4], query, min(length * warp // 100, length - 1), normalize)
        shares = twin.shares_by_squares(squares / max(squares.max(), 1), targets[:-4], k)
        assert prediction == pytest.approx(sum(target * share for target, share in shares.items()))


def test_warping_finds_the_series_that_find_sequences_does(t):
    t.execute(f"CREATE MODEL m AS MINE MODEL PREDICTING VALUE x OF v FROM t {NEIGHBOURS} WITH K 3 NORMALIZE WARP 15%")
    query = "[(j * 7 % 11) ** 2 FOR j IN range(20)]"
    nearest = f"FIND SEQUENCES FROM (SELECT x, v FROM t) NEAR (SELECT {query}) WITH NORMALIZE WARP 15% LIMIT 3"
    ((expected,),) = t.execute(f"SELECT avg(x) FROM ({nearest})").fetchall()
    assert t.execute(f"PREDICT FROM (SELECT {query} AS v) USING m").fetchall()[0][-1] == pytest.approx(expected)


@pytest.mark.parametrize("options", ["K 4", "K 4 WARP 5%"])
def test_columns_beside_a_vector_are_standardised_and_coded(t, options):
    def predicted(columns):
        t.execute(
            f"CREATE OR REPLACE MODEL m AS MINE MODEL PREDICTING amount OF {columns} FROM t {NEIGHBOURS} WITH {options}"
        )
        return np.array(t.execute("SELECT prediction FROM (PREDICT FROM t USING m)").fetchall())

    flat = "[0 FOR j IN range(20)] AS w"
    assert predicted("shop, v, x") == pytest.approx(predicted("x * 1000 AS z, shop, v::DOUBLE[20] AS a"))
    assert predicted(f"{flat}, shop, x") == pytest.approx(
        np.array(
            t.execute(
                f"CREATE MODEL n AS MINE MODEL PREDICTING amount OF shop, x FROM t {NEIGHBOURS} WITH K 4;"
                "SELECT prediction FROM (PREDICT FROM t USING n)"
            ).fetchall()
        )
    )


def test_two_vectors_are_joined_in_folds_and_partitions(t):
    statement = f"(MINE MODEL PREDICTING y OF shop, {{}} FROM t PARTITION BY p {NEIGHBOURS})"
    for verb in ("EVALUATE {}", "SELECT prediction, probability FROM (PREDICT {})"):
        asked = verb.format(statement)
        assert outcome(t, asked.format("v[:9] AS a, v[10:] AS b")) == outcome(t, asked.format("v"))


def test_a_vector_is_shuffled_whole(t):
    statement = f"EVALUATE (MINE MODEL PREDICTING y OF x, v FROM t {NEIGHBOURS}) WITH IMPORTANCE"
    (first, lost), (second, little) = t.execute(statement).fetchall()
    assert (first, second) == ("v", "x")
    assert lost > 0.5 > 0.05 > little


def test_a_model_survives_a_file_and_scores_shards(t, folder):
    t.execute(f"CREATE MODEL made AS MINE MODEL PREDICTING y OF v, shop FROM t {NEIGHBOURS} WITH NORMALIZE WARP 10%")
    t.execute("COPY MODEL made TO 'm.json'; LOAD MODEL m FROM 'm.json'; CREATE TABLE many AS FROM t, range(10)")
    assert outcome(t, "PREDICT FROM t USING m") == outcome(t, "PREDICT FROM t USING made")
    expected = outcome(t, "EVALUATE FROM many USING made")
    with little_capacity(150_000):
        assert outcome(t, "EVALUATE FROM many USING m") == expected


@pytest.mark.parametrize(
    "maker",
    [f"MODEL PREDICTING y OF x, [v, v] AS w FROM t {NEIGHBOURS} WITH WARP 10%", "CLUSTERS OF x, v FROM t WITH K 2"],
)
def test_a_changed_file_is_refused_or_does_no_harm(t, folder, maker):
    t.execute(f"DELETE FROM t WHERE x > 12; CREATE MODEL m AS MINE {maker}; COPY MODEL m TO 'm.json'")
    for change, changed, must_be_refused in mutations(json.loads((folder / "m.json").read_text())):
        (folder / "changed.json").write_text(json.dumps(changed))
        try:
            t.execute("LOAD OR REPLACE MODEL m FROM 'changed.json'")
        except mql.Error as error:
            assert "damaged" in error.message or "refused" in error.message, change
        else:
            assert not must_be_refused, change
            with suppress(mql.Error):
                t.execute("PREDICT FROM t USING m")
