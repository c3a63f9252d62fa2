"""MINE ICEBERG on Spark, against the same rows in DuckDB."""

import pytest

import mql
from tests.families.iceberg.test_shards import FORMS, ROWS
from tests.support.scale import little_capacity, outcome

WHOLE = "a, sum(q) AS q FROM t GROUP BY a HAVING q > 1"


@pytest.mark.parametrize(
    "text",
    [
        FORMS[1] + " PARTITION BY c DURING early",
        FORMS[3],
        FORMS[7],
        "a, count(*), max(d) FROM t WHERE q > 99 GROUP BY CUBE (a)",
        WHOLE,
    ],
    ids=["rollup", "top", "macros", "empty", "whole"],
)
def test_groups_equal_the_embedded_ones(db, twice, text):
    twice(ROWS)
    db.execute("CREATE CALENDAR early AS day(date) < 20")
    here, there = (f"MINE ICEBERG {text.replace('FROM t', f'FROM {name} t')}" for name in ("here", "there"))
    expected = outcome(db, here)
    assert expected[1]
    with little_capacity(100_000):
        assert outcome(db, there) == expected


def test_what_cannot_be_shared_out_must_fit_one_executor(db, twice):
    twice(ROWS)
    with little_capacity(3000), pytest.raises(mql.Error, match="the name q has two meanings"):
        db.execute(f"MINE ICEBERG {WHOLE.replace('FROM t', 'FROM there')}")
