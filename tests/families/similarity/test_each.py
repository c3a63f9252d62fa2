"""NEAR EACH, against a search of its own for each query."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.families.similarity import join, reading
from mql.kernels.series import pairs
from tests.families.similarity.test_shards import CELLS, LISTS
from tests.support.scale import little_capacity, outcome, plan_of

KINDS = ["SEQUENCES", "SUBSEQUENCES", "DISTINCT SUBSEQUENCES"]


@st.composite
def problems(draw):
    """Small whole numbers, for ties, moved and scaled to where rounding, underflow and overflow bite."""
    offset, scale = draw(st.sampled_from([(0, 1), (0, 0.1), (1e10, 1e-3), (0, 1e-9), (0, 1e-170), (0, 1e150)]))
    numbers = st.sampled_from([0, 0, 0, 1, 1, 2, 3, -2, 7, 10**7, 1e30]).map(lambda value: offset + value * scale)
    values = st.one_of(*[numbers] * 9, st.sampled_from([None, math.nan, math.inf]))
    channels, lengths = draw(st.sampled_from([1, 1, 2])), draw(st.lists(st.integers(1, 6), min_size=1, max_size=2))

    def lists(elements, length):
        one = st.lists(elements, min_size=length, max_size=length)
        return st.lists(one, min_size=channels, max_size=channels) if channels > 1 else one

    series = st.sampled_from([*lengths, *lengths, 0, 20]).flatmap(lambda length: lists(values, length))
    queries = st.sampled_from(lengths).flatmap(lambda length: lists(numbers.map(float), length))
    keyed = st.lists(st.tuples(st.integers(0, 5), series), min_size=1, max_size=12)
    return draw(keyed), draw(st.lists(queries, min_size=1, max_size=3)), channels


def one_by_one(db, statement, queries, top, is_partitioned):
    """A single search has no TOP for each partition, so it is given each partition alone."""
    rows, limit = [], f"LIMIT {top}" if top else ""
    for part in [(0,), (1,), (2,)] if is_partitioned else [()]:
        for number, query in enumerate(queries):
            where = f"WHERE k % 3 = {part[0]}" if part else ""
            found = db.execute(f"{statement} {where} NEAR $q {limit}", {"q": query})
            rows += [(*part, number, *row) for row in found.fetchall()]
    return rows


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=settings().max_examples // 2)
@given(problems(), st.sampled_from(["WARP 0", "NORMALIZE", "WARP 0.4", "NORMALIZE WARP 1"]), st.data())
def test_each_query_gets_the_rows_of_its_own_search(db, kind, problem, options, data):
    series, queries, channels = problem
    lists = pa.list_(pa.list_(pa.float64()) if channels > 1 else pa.float64())
    db.register("s", pa.table({"k": [key for key, _ in series], "v": pa.array([own for _, own in series], lists)}))
    db.register("q", pa.table({"n": range(len(queries)), "v": pa.array(queries, lists)}))
    everything = db.execute(f"FIND {kind} FROM s NEAR EACH q WITHIN 'inf' WITH {options}").fetchall()
    # A radius that some match lies exactly on.
    radius = data.draw(st.sampled_from([math.inf, math.inf, *(row[2] for row in everything[:5])]))
    top = data.draw(st.sampled_from([0, 1, 2, 5]))
    statement = f"FIND {kind} FROM s WITHIN '{radius!r}' WITH {options}"
    partitions = data.draw(st.sampled_from(["", "PARTITION BY k % 3 AS p"]))
    expected = one_by_one(db, statement, queries, top, bool(partitions))
    with pytest.MonkeyPatch.context() as patch:
        db.execute(f"SET threads = {data.draw(st.sampled_from([1, 3]))}")
        if data.draw(st.booleans()):
            for name, value in {"TILE_WINDOWS": 3, "BLOCK_QUERIES": 2, "CANDIDATES": 4}.items():
                patch.setattr(pairs, name, value)
        patch.setattr(join, "MANY_WINDOWS", data.draw(st.sampled_from([join.MANY_WINDOWS] * 3 + [0])))
        assert db.execute(f"{statement} {f'TOP {top}' if top else ''} NEAR EACH q {partitions}").fetchall() == expected


@pytest.mark.parametrize("offset", [0, 1e6])
def test_neighbours_that_single_precision_cannot_tell_apart(db, offset):
    random = np.random.default_rng(0)
    centres = random.normal(size=(3, 40)) * 100 + offset
    series, queries = (centres[np.arange(n) % 3] + random.normal(size=(n, 40)) * 1e-4 for n in (1500, 300))
    for name, points in (("s", series), ("q", queries)):
        db.register(name, pa.table({"id": np.arange(len(points)), "points": list(points)}))
    found = db.execute("FIND SEQUENCES FROM s NEAR EACH q WITH TOP 3").arrow()
    nearest = [np.argsort(((series - query) ** 2).sum(axis=1))[:3].tolist() for query in queries]
    assert found["id"].to_numpy().reshape(-1, 3).tolist() == nearest


def test_ties_need_no_more_memory_than_the_result(db):
    db.execute("CREATE TABLE s AS SELECT 'n' || (1000 + range) AS k, [1, 2] AS v FROM range(1200) ORDER BY hash(range)")
    db.execute("SET memory_limit = '64MB'")
    found = db.execute("SELECT k, count(*) FROM (FIND SEQUENCES FROM s NEAR EACH s WITH TOP 2) GROUP BY k ORDER BY k")
    assert found.fetchall() == [("n1000", 1200), ("n1001", 1200)]
    with pytest.raises(mql.Error, match="memory_limit") as raised:
        db.execute("FIND SEQUENCES FROM s NEAR EACH s WITHIN 1")
    assert "TOP" in raised.value.hint


def test_the_hint_offers_a_limit_only_where_it_would_help(db):
    db.execute("SET memory_limit = '64MB'")
    statement = "FIND SUBSEQUENCES FROM (SELECT range(50000)) NEAR range(200) WITHIN 1e9"
    for order, hint in [
        ("", "add or narrow WITHIN, or add or lower LIMIT;"),
        ("ORDER BY distance DESC LIMIT 1", "narrow WITHIN;"),
    ]:
        with pytest.raises(mql.Error, match="memory_limit") as raised:
            db.execute(f"{statement} {order}")
        assert raised.value.hint.startswith(hint)


QUERIES = "(FROM (VALUES (3, [0, 1, 2]), (1, [1, 1]), (2, [2, 0, 1]), (4, NULL), (5, [0, 1, 2, 1, 0, 1])) v(n, x))"
SEARCHES = [
    f"SUBSEQUENCES NEAR EACH {QUERIES} WITH TOP 4",
    f"DISTINCT SUBSEQUENCES NEAR EACH {QUERIES} WITHIN 1 WITH TOP 9 WARP 40%",
    f"SEQUENCES NEAR EACH {QUERIES} WITHIN 2 PARTITION BY p",
    f"SUBSEQUENCES NEAR EACH {QUERIES} WITH TOP 2 PARTITION BY p",
]


@pytest.mark.parametrize(
    "source", ["OF v FROM cells GROUP BY k SEQUENCE BY t", "OF v FROM cells SEQUENCE BY t", "FROM lists"]
)
def test_shards_give_the_rows_and_notes_of_memory(db, monkeypatch, source):
    monkeypatch.setattr(reading, "LISTS_AT_ONCE", 50)
    monkeypatch.setattr(reading, "CELLS_AT_ONCE", 90)
    db.execute(f"CREATE TABLE cells AS {CELLS}; CREATE TABLE lists AS {LISTS}")
    statements = [f"FIND {search} {source}" for search in SEARCHES]
    with little_capacity(6000):
        assert "shards on disk" in plan_of(db, statements[0])
        sharded = [outcome(db, statement) for statement in statements]
    assert sharded == [outcome(db, statement) for statement in statements]
    assert sharded[0][1]
    assert outcome(db, f"{statements[0]} USING INDEX") == sharded[0]


def test_the_picture_has_the_query_of_the_first_row(db):
    db.execute("CREATE TABLE s AS FROM (VALUES ('a', [1, 2]), ('b', [1, 3]), ('c', [7, 9])) v(name, points)")
    statement = "FIND SEQUENCES FROM s NEAR EACH s WITH TOP 2 HAVING name <> query_name ORDER BY distance DESC"
    text = db.execute(f"PLOT {statement}").plot.text()
    assert "query c" in text
    assert "b (8.49)" in text
    assert "a (" not in text


@pytest.mark.parametrize(
    ("queries", "clauses", "is_noted"),
    [
        ("FROM s", "HAVING id <> query_id", True),
        ("FROM s", "PARTITION BY kind HAVING id <> query_id", True),
        ("FROM s", "PARTITION BY kind HAVING distance < 1", False),
        ("SELECT id, [x + 0.5 FOR x IN v] FROM s", "PARTITION BY kind HAVING id <> query_id", False),
    ],
)
def test_a_self_join_that_loses_its_top_1_is_noted(db, queries, clauses, is_noted):
    db.execute("CREATE TABLE s AS SELECT i AS id, i // 3 AS kind, [greatest(i, 1), 0] AS v FROM range(6) t(i)")
    notes = db.execute(f"FIND SEQUENCES FROM s NEAR EACH ({queries}) WITH TOP 1 {clauses}").notes
    assert any("write TOP 2" in note for note in notes) == is_noted
