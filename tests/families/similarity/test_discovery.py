"""Motifs and discords, against comparing every two windows."""

import math
from contextlib import closing
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.kernels.job import Job
from mql.kernels.series import distance, matrix_profile, motifs
from tests.families.similarity import twin

seeds = st.integers(0, 2**32)


def awkward(random, size, length):
    """With ties, repeats, flat stretches, gaps, spikes and shifts, at any level and scale."""
    noise = random.normal(size=size)
    values = [noise, noise.cumsum(), noise.round(), np.resize(noise[:7], size), np.arange(size * 1.0)][
        random.integers(5)
    ]
    for fault in random.choice([np.nan, np.inf, 1e9, 1e5, 0.3, 0.3, 0], random.integers(4)):
        values[random.integers(size) :][: random.choice([1, 2 * length])] = fault
    values[random.integers(size) :] += random.choice([0, 0, 0, 1e6])
    return values


def normalized(window):
    """As a search does it. Beside a spike, other rounding would put nearly equal windows in another order."""
    distance._normalize_query(points := np.array(window))
    return points.tolist()


def small_tiles(prune):
    tiles = mock.patch.multiple(matrix_profile, BAND=5, FEWEST_ROWS=1, SAMPLE_STEP=3, _STEPS_PER_TASK=500)
    steps = {"never": 0, "briefly": 3, "always": math.inf}[prune]
    return tiles, mock.patch.multiple(
        motifs, FEWEST_TO_PRUNE=0 if steps else math.inf, LARGEST_SAMPLE=1, SCANS_PER_DISCORD=0, PRUNING_STEPS=steps
    )


@pytest.fixture(scope="module")
def db():
    with mql.connect() as interpreter:
        interpreter.execute("SET threads = 3")
        yield interpreter


@given(seeds, st.booleans(), st.booleans(), st.sampled_from(["never", "briefly", "always"]))
def test_they_equal_the_twin(db, seed, discords, normalize, prune):
    random = np.random.default_rng(seed)
    length, channels = int(random.choice([2, 3, 5, 9])), random.choice([1, 1, 2])
    offset, scale = random.choice([(0, 1)] * 4 + [(1e9, 1), (0, 1e-9), (0, 1e100), (0, 1e-140), (0, 1e135)])
    sizes = random.integers(1, 70, random.integers(1, 4))
    series = [[(offset + scale * awkward(random, size, length)).tolist() for _ in range(channels)] for size in sizes]
    parts = random.integers(2, size=len(series)).tolist()
    db.register("s", pa.table({"p": parts, "k": range(len(series)), "v": series}).take(random.permutation(len(series))))
    limit = int(random.choice([1, 4, 1000]))
    text = f"FIND {'DISCORDS' if discords else 'MOTIFS'} OF v FROM s PARTITION BY p WITH LENGTH {length}"
    tiles, pruning = small_tiles(prune)
    with tiles, pruning:
        found = db.execute(f"{text} {'NORMALIZE' * normalize} LIMIT {limit}").fetchall()
    expected = twin.discovered(series, parts, length, normalized if normalize else list, discords)[:limit]
    assert [(k, start, other_k, other) for _, k, _, start, _, other_k, other in found] == [row[:4] for row in expected]
    near = 1e-11 * (1 if normalize else scale)
    assert [row[2] for row in found] == pytest.approx([row[4] for row in expected], rel=1e-11, abs=near)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("fault", ["none", "spike", "shift", "offset", "flat"])
def test_the_bounds_hold_and_are_close(normalize, fault):
    """With tiles of the real size. Loose bounds would be as right, but leave every window to be settled."""
    values, length = np.random.default_rng(0).normal(size=1500) * 1e-3, 20
    changes = {"spike": (slice(300, 301), 1e9), "shift": (slice(700, None), 1e3), "offset": (slice(None), 1e6)}
    places, change = changes.get(fault, (slice(0), 0))
    values[places] += change
    values[400 : 400 + 200 * (fault == "flat")] = 0
    windows = np.lib.stride_tricks.sliding_window_view(values, length)
    if normalize:
        windows = windows - windows[:, :1]
        windows = (windows - windows.mean(axis=1, keepdims=True)) / windows.std(axis=1, keepdims=True).clip(1e-99)
    squares = np.array([np.square(windows - window).sum(axis=1) for window in windows])
    squares[abs(np.subtract.outer(*[np.arange(len(windows))] * 2)) <= 5] = np.inf
    with closing(Job(2, 10**9, 1e9)) as job:
        ends = np.array([0, len(values)])
        profile = matrix_profile.MatrixProfile(job, values[None], ends, ends, length, normalize)
        profile.sweep(matrix_profile.EVERY_BAND)
        estimates, upper = profile.bounds(is_complete=True)
    lower, firsts, ends, upper = (array[: len(windows)] for array in (*estimates, upper))
    exact, nearest = squares.min(axis=1), squares.argmin(axis=1)
    assert ((lower <= exact) & (exact <= upper) & (firsts <= nearest) & (nearest < ends)).all()
    assert np.quantile(upper - lower - 1e-4 * exact, 0.95) <= 1e-12 + 1e-6 * normalize


@pytest.fixture(scope="module")
def walk(db):
    db.register("walk", pa.table({"t": np.arange(900), "v": np.random.default_rng(1).normal(size=900).cumsum() + 1e9}))
    return "FROM walk SEQUENCE BY t"


@pytest.mark.parametrize("normalize", ["", "NORMALIZE"])
def test_distances_are_those_of_a_search(db, walk, normalize):
    for apart, _, _, _, points, other, _ in db.execute(
        f"FIND DISCORDS {walk} WITH LENGTH 40 {normalize} LIMIT 3"
    ).fetchall():
        search = f"FIND SUBSEQUENCES {walk} NEAR $q WITH MAXGAP NONE {normalize} HAVING start = {other} LIMIT 1"
        assert db.execute(search, {"q": points}).fetchall()[0][0] == apart


def test_within_having_and_offset_cut_the_whole_list(db, walk):
    text = f"FIND MOTIFS {walk} WITH LENGTH 12 NORMALIZE"
    whole = db.execute(f"{text} LIMIT ALL").fetchall()
    assert db.execute(f"{text} WITHIN $e", {"e": whole[9][0]}).fetchall() == whole[:10]
    late = [row for row in whole if row[1] > 800]
    assert db.execute(f"{text} HAVING start > 800 LIMIT 3 OFFSET 1").fetchall() == late[1:4]


def test_pruning_finds_a_planted_discord_and_gives_way_to_having(db):
    db.execute("CREATE TABLE beat AS SELECT i, sin(i * pi() / 10) + (i = 333)::INTEGER AS v FROM range(600) t(i)")
    text = "FIND DISCORDS FROM beat SEQUENCE BY i WITH LENGTH 20 NORMALIZE"
    texts = [f"{text} LIMIT 3", f"{text} HAVING start > 500 LIMIT 2"]
    expected = [db.execute(text).fetchall() for text in texts]
    assert 333 - 20 < expected[0][0][2] <= 333
    tiles, pruning = small_tiles("always")
    with tiles, pruning:
        assert [db.execute(text).fetchall() for text in texts] == expected
        assert "pruned" in str(db.execute(f"EXPLAIN ANALYZE {texts[0]}").fetchall())
        assert "upper bound" in db.execute(texts[0]).picture().caption


def test_a_long_job_says_so_before_it_begins():
    stages, ends = [], np.array([0, 300])
    with closing(Job(1, 10**9, 1e9)) as job, mock.patch.object(matrix_profile, "_PAIRS_PER_SECOND", 4.0):
        job.map = lambda stage, *_: stages.append(stage) or [None]
        matrix_profile.MatrixProfile(job, np.zeros((1, 300)), ends, ends, 4, False)
    assert stages[0] == "comparing all windows, which may take 3 hours"


def test_windows_with_a_null_are_counted(db):
    series = "OF if(i IN (10, 12), NULL, sin(i)) FROM range(30) t(i) SEQUENCE BY i"
    notes = db.execute(f"FIND DISCORDS {series} WITH LENGTH 5 LIMIT 1").notes
    assert notes == ["passed over 7 of 26 windows, for a NULL, NaN or infinity"]


def test_motifs_of_a_stuck_sensor_are_noted(db):
    finding = "FIND MOTIFS OF if(i < 8, 3, sin(i)) FROM range(40) t(i) SEQUENCE BY i WITH LENGTH 5 LIMIT 3"
    assert db.execute(finding).notes == [
        "found 1 motif in which the values do not change; HAVING distance > 0 passes over all exact repeats"
    ]
    assert not db.execute(f"{finding} HAVING distance > 0").notes
