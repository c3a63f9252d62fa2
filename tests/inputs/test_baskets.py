"""The quick ways from columns to baskets, each against the plain one."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.execution import placement
from mql.execution.dataset import block_capacity
from mql.inputs import profiles
from mql.inputs.baskets import categories, items, one_hot, wide
from mql.kernels import texts
from tests.support.scale import little_capacity

# Of every length around a word's, and alike in all but one byte.
TEXTS = st.builds(
    lambda length, at, odd: "a" * min(at, length) + odd + "a" * (length - at),
    st.integers(0, 26),
    st.integers(0, 26),
    st.sampled_from(["", "\0", "é"]),
)
ITEMS = {
    pa.string(): TEXTS,
    pa.int64(): st.integers(0, 9),
    pa.int16(): st.integers(-3, 3),
    pa.uint64(): st.sampled_from([1, 2**31 - 1, 2**31, 2**64 - 1]),
}


@pytest.mark.parametrize("kind", ITEMS, ids=str)
@given(st.data(), st.booleans(), st.sampled_from([2, 17]))
def test_many_items_are_coded_and_named_as_few_are(db, kind, data, has_nulls, slot_bits):
    item = ITEMS[kind] | st.none() if has_nulls else ITEMS[kind]
    baskets = data.draw(st.lists(st.lists(item, max_size=5), max_size=12))
    db.register("b", pa.table({"items": pa.array(baskets, pa.list_(kind))}))
    statement = "MINE RULES FROM b WITH SUPPORT COUNT 1"
    expected = db.execute(statement)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(items, "FEW_ITEMS", 2)
        patch.setattr(texts, "SLOT_BITS", slot_bits)
        found = db.execute(statement)
    assert (found.arrow(), found.notes) == (expected.arrow(), expected.notes)
    assert {item for lhs, *_ in found.fetchall() for item in lhs} == {
        item for basket in baskets if len(held := set(basket) - {None}) > 1 for item in held
    }


CELLS = {
    "bool": [False, False, True],
    "boolean": [False, True, None],
    "int8": [0, 0, 1],
    "int64": [0, 0, 0, 2],
    "float64": [0.0, -0.0, 1.0, np.nan],
    "float32": [0.0, 0.0, 0.5, np.inf],
    "str": ["t", None],
}


@st.composite
def wide_frames(draw):
    rows = draw(st.integers(0, 14))
    kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=2))
    frame = pd.DataFrame(
        {
            f"c{at}": pd.array(draw(st.lists(st.sampled_from(CELLS[kind]), min_size=rows, max_size=rows)), kind)
            for at, kind in enumerate(draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=4)))
        }
    )
    shape = draw(st.sampled_from(["plain", "by rows", "with an id", "with an index"]))
    if shape == "by rows" and set(kinds) <= {"bool"}:
        return pd.DataFrame(np.ascontiguousarray(frame.to_numpy()), columns=frame.columns, copy=False)
    frame = frame if shape in ("plain", "by rows") else frame.assign(id=range(rows))
    return frame.set_index("id") if shape == "with an index" else frame


def outcome(db, statement):
    try:
        result = db.execute(statement)
    except mql.Error as error:
        assert "identifier" in error.message
        return error.message
    return result.fetchall(), result.notes


@given(wide_frames(), st.sampled_from(["", "OF *"]), st.booleans())
def test_a_wide_source_gives_the_same_as_matrices_and_as_sql(db, frame, of, in_slabs):
    db.register("f", frame)
    statement = f"MINE ITEMSETS {of} FROM f WITH SUPPORT COUNT 1"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(one_hot, "_CELLS_AT_ONCE", 1 if in_slabs else 1000)
        patch.setattr(wide, "_COLUMNS_AT_ONCE", 1 if in_slabs else 32)
        found = outcome(db, statement), outcome(db, f"{statement} WHERE true")
    with pytest.MonkeyPatch.context() as patch:
        only_through_sql(patch)
        assert found == (outcome(db, statement),) * 2


def only_through_sql(patch):
    patch.setattr(wide, "sparse_profiles", lambda *_: {})
    patch.setattr(wide, "comparable_in_arrow", lambda _, kinds: [False] * len(kinds))


# Over a number n, which may be NULL.
COLUMNS = [
    "'w' || n % 3",
    "'w' || n",
    "(n % 2)::VARCHAR",
    "if(n > 5, 'X', NULL)",
    "['t', 'T'][n % 2 + 1] COLLATE nocase",
    "['a', 'b'][n % 2 + 1]::ENUM('b', 'unused', 'a')",
    "n % 2 = 0",
    "n % 2",
    "(n - 9)::TINYINT",
    "18446744073709551615::UBIGINT - n::UBIGINT",
    "(n / 10)::FLOAT",
    "if(n = 3, 'nan'::DOUBLE, 1e17 / (n - 7))",
    "['-0.0', '0', '1', 'nan'][n % 4 + 1]::DOUBLE",
    "n * 0.5",
    "DATE '2025-01-01' + (n % 2)::INTEGER",
]


@given(
    st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=3),
    st.lists(st.none() | st.integers(0, 20), max_size=6) | st.permutations([*range(20), 0, 0, 4, None]),
    st.sampled_from([1, 100]),
)
def test_categories_give_the_same_as_columns_and_as_sql(db, columns, numbers, few):
    db.register("numbers", pa.table({"n": pa.array(numbers, pa.int64())}))
    rows = f"(SELECT {', '.join(f'{sql} AS c{at}' for at, sql in enumerate(columns))} FROM numbers)"
    statement = f"MINE ITEMSETS FROM {rows} WITH SUPPORT COUNT 1"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(categories, "_FEW_VALUES", few)
        patch.setattr(profiles, "_FEW_VALUES", 3 * few)
        found = outcome(db, statement)
        with pytest.MonkeyPatch.context() as sharding:
            sharding.setattr(
                placement, "beyond_memory", lambda workspace, *_: (len(numbers), 3 * block_capacity(workspace.job))
            )
            assert found == outcome(db, statement)
        only_through_sql(patch)
        assert found == outcome(db, statement)


def test_a_one_hot_frame_gives_the_same_in_shards(db):
    db.register("f", pd.DataFrame(np.random.default_rng(0).random((400, 40)) < 0.2).add_prefix("c").rename_axis("id"))
    statement = "MINE ITEMSETS FROM f WITH SUPPORT 5%"
    with little_capacity(20_000):
        sharded = db.execute(statement)
    assert "shards" in sharded.steps[0].detail
    assert sharded.arrow() == db.execute(statement).arrow()


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE OR REPLACE TEMP VIEW f AS SELECT true AS other FROM range(3); MINE ITEMSETS FROM f LIMIT 1",
        "DROP VIEW F; CREATE TABLE f AS SELECT true AS other FROM range(3); MINE ITEMSETS FROM f LIMIT 1",
        "WITH f AS (SELECT true AS other FROM range(3)) MINE ITEMSETS FROM f LIMIT 1",
    ],
)
def test_a_frame_is_not_read_once_its_name_means_something_else(statement):
    assert mql.query(statement, f=pd.DataFrame({"a": [True, False]})).fetchall() == [(["other"], 3, 1.0)]


def test_frames_whose_names_differ_in_case_beyond_ascii_are_two():
    frames = {"É": pd.DataFrame({"upper": [True]}), "é": pd.DataFrame({"lower": [True]})}
    assert mql.query("MINE ITEMSETS FROM É LIMIT 1", **frames).fetchall() == [(["upper"], 1, 1.0)]


def test_a_results_frame_can_be_given_back_with_mixed_cells():
    frame = mql.query("SELECT unnest([['a'], ['b']]) AS items").df().assign(note=[1, "x"])
    assert mql.query("FROM f", f=frame).fetchall() == [(["a"], "1"), (["b"], "x")]
