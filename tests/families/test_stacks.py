"""Small partitions that are judged together give just what each gives when its turn comes alone."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.mining.supervised import stacks
from mql.mining.supervised.sums import SCALE, GroupSums, roots
from tests.support.scale import outcome

# The partitions differ in size, in their categories and in their classes. Some rows are equal, and some lack a value.
ROWS = """
CREATE TABLE t AS
SELECT *, if(i % 13 = 5, NULL, coalesce(a, 0) / 3 + if(c = 'c1', 3, 0) + hash(i, 4) % 6) AS v,
    if(p = 2, v > 99, v > 5) AS y, ['low', 'mid', 'top'][1 + (v > 3 OR p = 1)::INT + (v > 6 AND p <> 3)::INT] AS k
FROM (SELECT i, floor(sqrt(i + 144) / 1.5)::INT - 8 AS p, nullif(hash(i, 1) % 9, 0)::INT AS a,
        if(p = 4, NULL, 'c' || (p % 3 + hash(i, 2) % (2 + 9 * (p = 5)::INT))) AS c
    FROM range(297) r(i))"""
LEARNERS = ["MINE TREE {}", "MINE RULES {}"]
LEARNERS += [f"MINE MODEL {{}} USING {method}" for method in ("BOOSTING", "LINEAR", "NEAREST NEIGHBORS", "NAIVE BAYES")]
FORMS = [
    *(("y", form) for form in ("", "CLASS true THRESHOLD 0.3", "CLASS true CURVE GAINS", "IMPORTANCE")),
    *(("k", f"CLASS 'mid' {form}") for form in ("", "CURVE ROC", "CURVE CALIBRATION")),
    ("k", "CLASS 'top' CURVE GAINS"),
    ("k", "IMPORTANCE"),
    ("VALUE v", "IMPORTANCE"),
]


@pytest.fixture(scope="module")
def db():
    with mql.connect() as interpreter:
        interpreter.execute(ROWS)
        yield interpreter


def both_ways(db, monkeypatch, statement):
    together = outcome(db, statement)
    monkeypatch.setattr(stacks, "STACKED_ROWS", 0)
    assert together == outcome(db, statement)
    assert len({row[0] for row in db.execute(statement).fetchall()}) == 6


def mining(learner, target):
    return learner.format(f"PREDICTING {target} OF a, c FROM t PARTITION BY p")


@pytest.mark.parametrize(("target", "form"), FORMS)
def test_each_form_in_folds(db, monkeypatch, target, form):
    both_ways(db, monkeypatch, f"EVALUATE ({mining(LEARNERS[0], target)}) WITH FOLDS 3 {form}")


@pytest.mark.parametrize(("target", "form"), FORMS)
def test_each_form_for_a_stored_model(db, monkeypatch, target, form):
    db.execute(f"CREATE OR REPLACE MODEL m AS MINE TREE PREDICTING {target} OF a, c FROM t")
    both_ways(db, monkeypatch, f"EVALUATE FROM t USING m PARTITION BY p WITH SEED 1 {form}")


@pytest.mark.parametrize(
    ("learner", "target"), [*((one, "k") for one in LEARNERS), *((one, "VALUE v") for one in LEARNERS[:-1])]
)
def test_each_learner_s_predictions_in_folds(db, monkeypatch, learner, target):
    reasons = "" if "RULES" in learner or "NEIGHBORS" in learner else "REASONS 2"
    both_ways(db, monkeypatch, f"PREDICT ({mining(learner, target)}) WITH FOLDS 3 {reasons}")


@pytest.mark.parametrize("form", ["CLASS 'top' REASONS 1", "CLASS 'low'"])
def test_predictions_for_a_class_that_some_partitions_lack(db, monkeypatch, form):
    both_ways(db, monkeypatch, f"PREDICT ({mining(LEARNERS[0], 'k')}) WITH {form}")


@pytest.mark.parametrize("verb", ["EVALUATE", "PREDICT"])
def test_the_first_partition_that_is_too_small_is_named(db, verb):
    ((rows,),) = db.execute("SELECT count(y) FROM t WHERE p = 0").fetchall()
    with pytest.raises(mql.Error, match=rf"where p = 0, {rows} rows cannot make 45 folds; nor can those of \d+ other"):
        db.execute(f"{verb} ({mining(LEARNERS[0], 'y')}) WITH FOLDS 45").arrow()


@pytest.mark.parametrize("verb", ["EVALUATE", "PREDICT"])
def test_the_hint_for_a_partition_that_is_too_small_works(db, verb):
    db.execute(
        "CREATE OR REPLACE TABLE source AS SELECT i // 10 AS key, i AS x, if(i < 24, i % 2 = 0, NULL) AS target FROM range(30) r(i)"
    )
    text = verb + " (MINE TREE PREDICTING target OF x {} PARTITION BY key)"
    with pytest.raises(mql.Error, match="where key = 2, 4 rows") as caught:
        db.execute(text.format("FROM source")).arrow()
    result = db.execute(text.format(caught.value.hint.partition("as in ")[2])).arrow()
    assert set(result["key"].to_pylist()) == {0, 1}


@given(st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from([1, 2, 4]))))
def test_the_sums_of_groups_are_exact(pairs):
    values, groups = np.array([value for value, _ in pairs]), np.array([group for _, group in pairs], np.int64)
    sums = GroupSums.of(values, groups, 6)
    exact = [[Fraction(value) * 2**SCALE for value, own in pairs if own == group] for group in range(6)]
    assert list(zip(*sums, strict=True)) == [(len(own), sum(own), sum(one**2 for one in own)) for own in exact]
    means = [float(sum(own) / len(own) / 2**SCALE) if own else np.nan for own in exact]
    np.testing.assert_allclose(sums.means(), means, rtol=0, atol=5e-324)


def test_the_largest_digits_add_up_exactly():
    values = np.ldexp(np.nextafter(1.0, 0), np.arange(18))
    for value in values.tolist():
        sums = GroupSums.of(np.full(40_000, value), np.zeros(40_000, np.int64), 1)
        assert sums.squares[0] == 40_000 * (Fraction(value) * 2**SCALE) ** 2


def test_a_root_is_found_of_a_quotient_that_no_double_holds():
    found = roots(np.array([9 << 2000, 0, 1], object), np.array([4, 5, 0], object))
    np.testing.assert_array_equal(found, [1.5 * 2.0**1000, 0, np.nan])
