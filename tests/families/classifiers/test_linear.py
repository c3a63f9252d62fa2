"""USING LINEAR against a textbook fit, and the same to the last digit however the rows come."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.families.classifiers.linear import design
from tests.families.classifiers import twin
from tests.support.scale import little_capacity, outcome

ROWS = """
SELECT *, a / 300 + coalesce(c = 'c1', false)::INT + coalesce(b, 9) / 4 + hash(i, 4) % 1000 / 100 AS y FROM (
    SELECT i, hash(i, 1) % 900 / 1 AS a, nullif(hash(i, 2) % 9, 0)::INT AS b, 'c' || nullif(hash(i, 3) % 4, 0) AS c
    FROM range(2000) r(i))"""


@pytest.fixture
def table(db):
    db.execute(f"CREATE TABLE t AS {ROWS}")


def fit(db, what, source="t"):
    return db.execute(f"MINE MODEL PREDICTING {what} FROM {source} USING LINEAR")


def figures(result):
    return np.array([row[-3:] for row in result.fetchall()], float)


@given(st.integers(0, 999), st.sampled_from([0, 2, 3]), st.integers(1, 6), st.booleans())
@settings(max_examples=15)
def test_it_is_the_textbook_fit(db, monkeypatch, seed, classes, width, from_sample):
    monkeypatch.setattr(design, "SAMPLE_ROWS", 100 if from_sample else 10**6)
    random, size = np.random.default_rng(seed), 600
    x, kind = random.normal(3, 2, (width, size)), random.choice(list("abc"), size, p=[0.25, 0.5, 0.25])
    y = x[0] / 4 + (kind == "a") + random.logistic(size=size)
    y = np.digitize(y, [1, 2][: classes - 1]) if classes else y
    x[-1, gaps := random.random(size) < 0.2] = np.nan
    db.register("r", pa.table({"y": y, **{f"x{at}": own for at, own in enumerate(x)}, "kind": kind}))
    terms = np.column_stack([np.ones(size), *np.nan_to_num(x, nan=np.nanmean(x[-1])), gaps, kind == "a", kind == "c"])
    result = fit(db, "y", "r")
    found, wanted = figures(result), twin.logistic_fit(terms, y) if classes else twin.least_squares_fit(terms, y)
    assert found[~np.isnan(found[:, 1])] == pytest.approx(wanted, rel=1e-2 if from_sample else 1e-5, abs=1e-6)
    assert found[~np.isnan(found[:, 1]), 0] == pytest.approx(wanted[:, 0], abs=1e-6)
    assert [row[-4:-2] for row in result.fetchall()][-2] == ("b", 0)
    assert len(result.notes) == 1  # It names the columns.


@pytest.mark.parametrize(
    "target", ["y", "y > 7", "CLASS y // 5 > 1.5 OR c = 'c2'", "CLASS (y > 6)::INT + (y > 9)::INT"]
)
def test_neither_order_nor_threads_nor_shards_change_a_digit(db, table, monkeypatch, target):
    monkeypatch.setattr(design, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(design, "_LEAST_SHARE", 1)
    statement = f"MINE MODEL PREDICTING {target} OF a, b, c FROM t USING LINEAR"
    expected = outcome(db, statement)
    db.execute("CREATE OR REPLACE TABLE t AS FROM t ORDER BY y; SET threads = 3")
    assert outcome(db, statement) == expected
    with little_capacity(60_000):
        assert outcome(db, statement) == expected


@pytest.mark.parametrize("target", ["y", "y > 7"])
@pytest.mark.parametrize(
    ("column", "unit", "factor"),
    [
        ("a + 1e12", None, 1),
        ("a * 1e-200", None, 1e-200),
        ("a * 1e300", None, 1e300),
        ("DATE '2020-01-01' + a::INT", "per day", 1),
        ("TIMESTAMP '2020-01-01' + to_minutes(a::INT)", "per second", 60),
    ],
)
def test_coefficients_are_in_the_columns_own_units(db, table, target, column, unit, factor):
    _, (_, value, *found) = fit(db, f"{target} OF {column} AS x").fetchall()
    assert value == unit
    assert np.multiply(found, [factor, factor, 1]) == pytest.approx(figures(fit(db, f"{target} OF a"))[1], rel=1e-7)


def test_powers_of_years_are_not_collinear(db, table):
    years, centred = (
        fit(db, "y OF x, x * x, x ** 3", f"(SELECT y, a // 1 % 60 + {at} AS x FROM t)") for at in (1960, -30)
    )
    assert figures(years)[-1] == pytest.approx(figures(centred)[-1], rel=1e-3)


@pytest.mark.parametrize("target", ["y", "y > 7"])
def test_collinear_columns_share_an_effect_and_leave_the_rest(db, table, target):
    result, plain = fit(db, f"{target} OF a, 2 * a AS twice, c, 5 AS five"), figures(fit(db, f"{target} OF a, c"))
    assert "of a, twice are collinear" in result.notes[0]
    assert result.notes[1].endswith("five")
    found = figures(result)
    assert found[1:3, 0] == pytest.approx(plain[1, 0] / np.array([2, 4]))
    assert np.isnan(found[1:3, 1:]).all()
    assert found[[0, 3, 4, 5, 6]] == pytest.approx(plain[[0, 2, 3, 4, 5]], nan_ok=True, rel=1e-6)


@pytest.mark.parametrize(
    ("what", "name"),
    [
        ("a > 400 OF a, b", "a"),
        ("y > 7 OF a, if(i = 5, 'rare', c) AS kind", "kind"),
        ("y > 7 OF a, (y > 12)::INT AS flag", "flag"),
        ("CLASS if(a > 800, 2, (y > 7)::INT) OF a, b", "a"),
    ],
)
def test_separation_is_noted_and_penalised(db, table, what, name):
    result = fit(db, what)
    assert result.notes[0].startswith(f"the classes separate by {name}, so")
    assert np.abs(figures(result)[:, 0]).max() < 100


def test_one_far_value_is_no_separation(db, table):
    assert not fit(db, "y > 7 OF if(y = (SELECT max(y) FROM t), 1e6, a / 900) AS x").notes


def test_as_many_terms_as_rows_leave_no_errors_and_one_class_no_terms(db):
    assert fit(db, "VALUE y OF x", "(VALUES (1, 3), (2, 5)) v(x, y)").fetchall() == [
        (None, None, 1, None, None),
        ("x", None, 2, None, None),
    ]
    result = fit(db, "y OF x", "(VALUES (1, 'a'), (2, 'a')) v(x, y)")
    assert (result.fetchall(), result.notes) == ([], ["y has only one class, so there are no coefficients"])


def test_too_many_terms_are_refused(db):
    with pytest.raises(mql.Error, match="3,000 coefficients"):
        fit(db, "VALUE range OF range::VARCHAR AS code", "range(3000)")
