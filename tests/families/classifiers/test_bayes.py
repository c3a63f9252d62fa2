"""The parameters of naive Bayes against their definitions."""

import math
from statistics import fmean, pstdev

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
