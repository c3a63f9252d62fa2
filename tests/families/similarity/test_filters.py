"""The FFT, the quantised codes, the R-tree and HAVING's shortcuts, each against comparing every window."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.families.similarity import having, layout, search
from mql.kernels.job import Job
from mql.kernels.series import mass, scan
from mql.kernels.series.distance import prepare_query
from mql.kernels.series.model import WindowRuns, nearest_of
from mql.kernels.series.quantized import QuantizedSeries
from mql.kernels.series.rtree_index import RTreeIndex, bounding_boxes, query_box
from tests.families.similarity import twin

seeds = st.integers(0, 2**32)


@pytest.fixture
def job():
    with closing(Job(2, 10**9, 1e9)) as job:
        yield job


def awkward(random, size, length):
    """Values and a query that is like some of them, with ties, flat stretches, gaps and spikes, at any level and scale."""
    noise = random.normal(size=size)
    values = [noise, noise.cumsum(), noise.round(), np.resize(noise[:7], size)][random.integers(4)]
    query = values[: length + 9][-length:] + random.choice([0, 1e-9, 1]) * random.normal(size=length)
    for fault in random.choice([np.nan, np.inf, -np.inf, 1e7, 1e200, 0.3, 0.3], random.integers(4)):
        values[random.integers(size) :][: random.choice([1, 2 * length])] = fault
    offset, scale = random.choice([(0, 1), (0, 1), (1e10, 1), (1e10, 1e-5), (0, 1e-160), (0, 1e100), (0, 1e-9)])
    return offset + scale * values, random.choice([offset, offset, 0]) + scale * query


def check(job, random, values, runs, query, searched):
    """`searched` gives the matches for a radius and a number of nearest."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scan, "ABANDON_EARLY", False)
        every = scan.scan(job, values, runs, query, np.inf, 0)
    on_the_edge = np.sort(np.append(every.distances, np.inf))[min(random.integers(20), len(every.distances))]
    for radius, nearest in [(on_the_edge, 0), (np.inf, 1), (np.inf, int(random.integers(2, 90))), (on_the_edge, 5)]:
        expected = nearest_of([every.take(every.distances <= radius)], nearest)
        assert sorted(zip(*searched(radius, nearest), strict=True)) == sorted(zip(*expected, strict=True))


@given(seeds, st.sampled_from([1, 2, 5, 16, 70, 300]), st.booleans(), st.sampled_from([(0.0, -1), (12.0, 500)]))
def test_the_fft_loses_no_match(job, monkeypatch, seed, length, normalize, budget):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(scan, "FFT_STEPS", budget[0])
    monkeypatch.setattr(scan, "FFT_START_STEPS", budget[1])
    monkeypatch.setattr(scan, "RUNS_PER_TASK", 16)
    monkeypatch.setattr(mass, "SMALLEST_BLOCK", int(random.choice([64, 1024])))
    monkeypatch.setattr(mass, "WINDOWS_AT_ONCE", 700)
    values, points = awkward(random, 3000, length)
    runs = WindowRuns.of(np.array([0, *np.sort(random.integers(3000, size=2)), 3000]), length, False)
    runs = runs.take(random.random(len(runs.firsts)) < random.choice([0.3, 1]))
    query = prepare_query(job, points, 0, normalize)
    check(job, random, values, runs, query, lambda *limits: scan.scan(job, values, runs, query, *limits))


@pytest.mark.parametrize("normalize", [False, True])
def test_the_fft_leaves_few_windows_of_noise(job, normalize):
    values = np.random.default_rng(0).normal(1e9, size=20_000)
    runs, query = WindowRuns.of(np.array([0, 19_000]), 500, False), prepare_query(job, values[-500:], 0, normalize)
    taken, left = mass.MassFilter(values, query).narrow(runs, np.inf, 5)
    assert (taken, left.sizes.sum()) == (len(runs.firsts), 5)


@given(seeds, st.sampled_from([16, 37]), st.booleans())
def test_the_codes_lose_no_match(job, seed, length, normalize):
    random = np.random.default_rng(seed)
    values, points = awkward(random, 200 * length, length)
    with np.errstate(all="ignore"):
        values = values.astype(np.float32)
    runs, query = WindowRuns.of(np.arange(201) * length, length, True), prepare_query(job, points, 0, normalize)
    codes = QuantizedSeries(job, values, runs.firsts, length, normalize)

    def searched(*limits):
        return scan.scan(job, values, runs.take(codes.candidates(job, query, *limits)), query, *limits)

    check(job, random, values, runs, query, searched)


@given(seeds, st.sampled_from([3, 12]), st.booleans(), st.sampled_from([0, 1]))
def test_a_tree_of_many_leaves_loses_no_match(job, seed, length, normalize, band):
    random = np.random.default_rng(seed)
    values, points = awkward(random, 700 * length, length)
    runs, query = WindowRuns.of(np.arange(701) * length, length, True), prepare_query(job, points, band, normalize)
    index = RTreeIndex(job, bounding_boxes(job, values, runs, length, normalize))

    def searched(radius, nearest):
        return scan.scan(job, values, runs.take(index.within(query_box(query), radius)), query, radius, nearest)

    check(job, random, values, runs, query, searched)


@pytest.mark.parametrize("last", [0.5, 0.1])
def test_values_are_held_as_floats_only_if_that_loses_nothing(db, monkeypatch, last):
    monkeypatch.setattr(layout, "FEWEST_TO_NARROW", 1)
    values = np.random.default_rng(0).normal(size=300 * 16).astype(np.float32).astype(float)
    values[[40, -1]] = np.nan, last
    db.register("t", pa.table({"k": np.arange(300), "v": pa.FixedSizeListArray.from_arrays(values, 16)}))
    db.execute("CREATE SERIES s FROM t")
    for text in ("SEQUENCES", "SEQUENCES WITH NORMALIZE", "SUBSEQUENCES WITH WARP 10%"):
        found = [db.execute(f"FIND {text} FROM {name} NEAR $q LIMIT 4", {"q": values[-16:]}).arrow() for name in "st"]
        assert found[0] == found[1]


CONDITIONS = {
    "start > 250": lambda k, start, distance, points: start > 250,
    "end_at BETWEEN 1000 AND 1300 AND distance > 0": lambda k, start, distance, points: 97 <= start <= 127 and distance > 0,
    "k = 1 AND points[1] < points[2]": lambda k, start, distance, points: k == 1 and points[0] < points[1],
    "start_at % 700 = 0 OR k > 5": lambda k, start, distance, points: (start - 1) % 70 == 0,
    "start > (SELECT 290) AND k = 0": lambda k, start, distance, points: start > 290 and k == 0,
    "COLUMNS('^start$') < 9": lambda k, start, distance, points: start < 9,
}  # fmt: skip


@given(seeds, st.sampled_from(list(CONDITIONS)), st.booleans(), st.sampled_from(["INDEX", "SCAN"]))
def test_having_filters_what_distinct_leaves(db, monkeypatch, seed, condition, distinct, method):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(search, "MARGIN_ZONES", 1)
    monkeypatch.setattr(having, "WINDOWS_AT_ONCE", 400)
    monkeypatch.setattr(having, "POINTS_AT_ONCE", 400)
    # On a slope, whether a window is kept depends on a long chain of others.
    values = np.arange(600) * random.choice([-1, 0, 1]) + random.integers(random.choice([1, 3, 99]), size=600)
    db.register("t", pa.table({"k": np.arange(600) // 300, "t": np.arange(600) % 300 * 10, "v": values}))
    series = values.reshape(2, 300).tolist()
    every = [(*at, distance) for at, distance in twin.distances(series, [0, 1, 2, 1, 0], False).items()]
    every.sort(key=lambda row: row[2])
    passing = [
        (k, start, distance)
        for k, start, distance in (twin.distinct(every, 5) if distinct else every)
        if CONDITIONS[condition](k, start, distance, series[k][start - 1 :])
    ]
    text = f"FIND {'DISTINCT' if distinct else ''} SUBSEQUENCES FROM t GROUP BY k SEQUENCE BY t NEAR [0, 1, 2, 1, 0]"
    found = db.execute(f"{text} USING {method} HAVING {condition} LIMIT 4").fetchall()
    assert [(k, start, distance) for k, distance, start, *_ in found] == passing[:4]


RAMP = "FIND SUBSEQUENCES OF range FROM range(100000) SEQUENCE BY range"


def test_having_narrows_the_search(db):
    steps = db.execute(f"EXPLAIN ANALYZE {RAMP} NEAR [0] HAVING start > $n AND distance > 0 LIMIT 2", {"n": 99_984})
    assert steps.fetchall()[2][1] == "scan: 16 candidates of 100,000, 2 matches"


def test_having_fails_only_on_a_match_that_it_meets(db):
    text = f"{RAMP} NEAR [0] HAVING start > 50 AND if(start = $n, 'x', '1')::INTEGER = 1 LIMIT 1"
    assert db.execute(text, {"n": 90_000}).fetchall() == [(50, 51, 50, 50, [50])]
    with pytest.raises(mql.Error, match="convert"):
        db.execute(text, {"n": 51})


def test_matches_that_having_drops_need_no_memory_for_points(db):
    db.execute("SET memory_limit = '80MB'")
    found = db.execute(f"{RAMP} NEAR range(200) WITHIN 'inf' HAVING points[1] = 99000").fetchall()
    assert [row[1] for row in found] == [99_001]
