"""The parameters of naive Bayes against their definitions."""

import math
from statistics import fmean, pstdev

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mql.families.classifiers import bayes
from mql.mining.supervised import stacks

numbers = st.sampled_from([None, math.nan, math.inf, -math.inf, -0.0, 0.0, 1.0, 2.5, -7.0])


@given(st.lists(st.tuples(numbers, st.sampled_from([None, "a", "b"]), st.sampled_from("xyz")), min_size=1, max_size=15))
@settings(max_examples=40)
def test_parameters_pass_over_missing_values(db, rows):
    schema = pa.schema({"n": pa.float64(), "c": pa.string(), "y": pa.string()})
    db.register("t", pa.table(list(zip(*rows, strict=True)), schema=schema))
    finite = [(n, y) for n, _, y in rows if n is not None and math.isfinite(n)]
    everyone, categories = [n for n, _ in finite] or [0.0], {c for _, c, _ in rows if c}
    found = db.execute("MINE MODEL PREDICTING y OF n, c FROM t USING NAIVE BAYES").fetchall()
    for label, feature, value, probability, mean, deviation in found:
        if feature == "n":
            own = [n for n, y in finite if y == label] or everyone
            assert (mean, deviation) == pytest.approx((fmean(own), pstdev(own) or 1e-9**0.5 * pstdev(everyone) or 1))
            assert repr(mean) != "-0.0"
        elif feature == "c":
            seen = [c for _, c, y in rows if c and y == label]
            assert probability == pytest.approx((seen.count(value) + 1) / (len(seen) + len(categories)))
        else:
            assert probability == pytest.approx(fmean(y == label for *_, y in rows))


@pytest.mark.parametrize(("stacked_rows", "parameter_bytes"), [(100, 1), (1000, 1), (1000, 2**40)])
def test_partitions_fitted_together_are_as_each_alone(db, monkeypatch, stacked_rows, parameter_bytes):
    monkeypatch.setattr(stacks, "STACKED_ROWS", stacked_rows)
    monkeypatch.setattr(bayes, "_PARAMETER_BYTES", parameter_bytes)
    db.execute(
        """CREATE TABLE shops AS SELECT floor(ln(i))::INT AS shop, hash(i) % (2 + shop) AS y,
        if(hash(i, 1) % 3 > 0, sin(i), NULL) AS a, shop // 2 + (y > 2)::INT AS b,
        if(shop <> 2, 'c' || nullif(hash(i, 2) % (3 + shop), 1), NULL) AS c FROM range(1, 900) r(i)"""
    )
    mine = "MINE MODEL PREDICTING CLASS y OF a, b, c FROM shops {} USING NAIVE BAYES".format
    alone = [(shop, *row) for shop in range(7) for row in db.execute(mine(f"WHERE shop = {shop}")).fetchall()]
    assert db.execute(mine("PARTITION BY shop")).fetchall() == alone
