"""The formats write whole columns at once. Their twin writes a cell at a time."""

import io

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.data import texts
from mql.shell.formats import FORMATS, write_result
from tests.shell import twin

TEXTS = (
    st.none()
    | st.sampled_from(["NULL", "", "a_b", "[a](b)", "'=1"])
    | st.text("a1 ,\"'\\\n\r\t[]{}()_|*=-é中\u0301\xa0\x1c\x85\u2028\u202e\u3000😀", max_size=5)
)
NUMBERS = st.none() | st.floats() | st.sampled_from([1e15, 1e16, 1e-4, 1e-5, 0.0, -0.0, 123456789.0])
EVERY_TYPE = """
SELECT * EXCLUDE (map, map_of_arrays), MAP {'a,': [1.5::DOUBLE], 'b': NULL} AS map, MAP {1: DATE '2020-01-01'} AS numbered, (1, 'a') AS pair,
    0.00000001::DECIMAL(9, 9) AS tiny, '{"a": 1}'::JSON AS document, NULL AS nothing, [] AS empty
FROM (SELECT *, 0 AS map_of_arrays FROM test_all_types())"""


def assert_as_the_twin(result):
    for form in FORMATS:
        write_result(result, out := io.StringIO(newline=""), form, escape_formulas=True)
        assert out.getvalue() == twin.FORMATS[form](result), form


@pytest.fixture(scope="module")
def db():
    with mql.connect() as interpreter:
        yield interpreter


@given(st.lists(st.tuples(TEXTS, st.none() | st.lists(TEXTS, max_size=3), NUMBERS), max_size=6), st.booleans())
def test_odd_texts_and_numbers(db, rows, in_batches):
    kinds = {"text": pa.string(), "=a,\n中": pa.list_(pa.string()), "number": pa.float64()}
    db.register(
        "t",
        pa.table([pa.array([row[at] for row in rows], kind) for at, kind in enumerate(kinds.values())], list(kinds)),
    )
    with pytest.MonkeyPatch.context() as patch:
        if in_batches:
            patch.setattr(texts, "_BYTES_AT_ONCE", 100)
            patch.setattr(texts, "_FEW_NUMBERS", 0)
        assert_as_the_twin(db.execute("SELECT *, [#2, NULL] AS nested, {'x y,': text, n: [number]} AS record FROM t"))
        assert_as_the_twin(db.execute("SELECT text FROM t"))


def test_every_type(db):
    for name in db.execute(EVERY_TYPE).columns:
        assert_as_the_twin(db.execute(f'SELECT "{name}" FROM ({EVERY_TYPE})'))


def test_duckdb_spells_doubles_as_python_does(db):
    assert_as_the_twin(
        db.execute("SELECT (hash(i) % 9999 - 5000::BIGINT) * 10 ** (i % 640 - 330) AS x FROM range(5000) r(i)")
    )
