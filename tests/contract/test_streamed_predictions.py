"""PREDICT gives the same whether it takes large batches itself or DuckDB calls the model."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.mining.supervised import request

ROWS = """SELECT range AS id, nullif(hash(range) % 9, 0)::INTEGER AS a, 'w' || nullif(hash(range, 1) % {}, 0) AS b,
    hash(range, 2) % 50 / 7 AS c, coalesce(a, 3) + c + coalesce(b = 'w1', false)::INTEGER * 4 AS y FROM range({})"""
MODELS = {"mixed": "y > 8 OF a, b, c", "numbers": "y OF c, a + 1", "words": "y > 8 OF b"}


@pytest.fixture(scope="module")
def trained():
    with mql.connect() as db:
        db.execute(f"CREATE TABLE known AS {ROWS.format(3, 300)}; CREATE TABLE new AS {ROWS.format(4, 5000)}")
        db.execute("DELETE FROM new WHERE id % 7 = 0")
        for name, what in MODELS.items():
            target, _, inputs = what.partition(" OF ")
            db.execute(f"CREATE MODEL {name} AS MINE TREE OF {inputs} PREDICTING {target} AS t FROM known WITH DEPTH 4")
        yield db


@given(
    st.sampled_from(list(MODELS)),
    st.sampled_from(["", "WHERE a > 2", "WITH SAMPLE 50%"]),
    st.sampled_from([0, 1, 3000, 9000]),
    st.sampled_from([0, 5, 2500]),
)
def test_result_clauses_pick_from_the_plain_result(trained, name, rest, limit, offset):
    statement, cut = f"PREDICT FROM new USING {name} {rest}", f"LIMIT {limit} OFFSET {offset}"
    plain, nested = trained.execute(statement), trained.execute(f"FROM ({statement})")
    rows = plain.fetchall()
    assert (nested.fetchall(), nested.notes) == (rows, plain.notes)
    assert trained.execute(f"{statement} {cut}").fetchall() == rows[offset:][:limit]
    chosen = sorted((row for row in rows if row[5] > row[0] % 2 * 8), key=lambda row: -row[5])
    clauses = f"HAVING prediction::DOUBLE > id % 2 * 8 ORDER BY prediction DESC {cut}"
    assert trained.execute(f"{statement} {clauses}").fetchall() == chosen[offset:][:limit]


@pytest.mark.parametrize(
    ("clauses", "expected"), [("HAVING prediction AND probability > 0.1", 4285), ("LIMIT 10 OFFSET 4000", 10)]
)
def test_no_row_is_predicted_needlessly(trained, monkeypatch, clauses, expected):
    sizes, answer = [], request.answer

    def counted(job, predictor, class_count, columns, *others):
        sizes.append(len(columns[0]))
        return answer(job, predictor, class_count, columns, *others)

    monkeypatch.setattr(request, "answer", counted)
    trained.execute(f"PREDICT FROM new USING mixed {clauses}")
    assert sum(sizes) == expected
