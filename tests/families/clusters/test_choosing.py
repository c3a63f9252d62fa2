"""The choice of K."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy

from mql.families.clusters import birch
from mql.kernels.clusters import choosing, choosing_each, sampling
from mql.kernels.clusters.kmeans import kmeans_of_each
from mql.kernels.job import Job
from tests.families.clusters import twin
from tests.families.clusters.test_clusters import blobs, register, seeds


@pytest.fixture
def job():
    yield (job := Job(1, 0, math.inf))
    job.close()


def chosen(db, points, clauses=""):
    register(db, np.asarray(points, float).tolist())
    result = db.execute(f"MINE CLUSTERS FROM t {clauses}")
    return result.fetchall(), result.notes[-1]


def nested(gap):
    """Four groups of nine clusters."""
    points = np.array(blobs(0, 900, side=6, spread=0.05)[0])
    return points + gap * (points > 2.5)


@given(seeds, st.integers(1, 12))
@settings(max_examples=20)
def test_weighted_cells_merge_as_their_rows_would(job, seed, size):
    random = np.random.default_rng(seed)
    centres, counts = random.normal(size=(size + 1, 3)), random.integers(1, 5, size + 1)
    tree, owners = hierarchy.ward(np.repeat(centres, counts, axis=0)), np.arange(size + 1)
    for step, (kept, gone) in enumerate(choosing.ward_merges(job, centres, counts)):
        owners[owners == gone] = kept
        expected = hierarchy.fcluster(tree, size - step, "maxclust")
        assert len(set(zip(expected, np.repeat(owners, counts), strict=True))) == len(set(owners)) == size - step


@given(seeds, st.integers(2, 5))
@settings(max_examples=20)
def test_the_rough_silhouette_equals_the_twin(job, seed, k):
    points, labels = np.array(blobs(seed, 12)[0]), np.minimum(np.arange(12) // 3 + (np.arange(12) > 0), k - 1)
    expected = twin.rough_silhouette(points.tolist(), labels.tolist())
    assert choosing.rough_silhouette(job, points, labels) == pytest.approx(expected)


@given(st.integers(0, 1000), st.lists(st.integers(1, choosing_each.MOST_POINTS), min_size=1, max_size=4))
@settings(max_examples=20)
def test_silhouettes_of_many_partitions_are_those_of_each_to_the_last_digit(job, seed, sizes):
    random = np.random.default_rng(seed)
    points, bounds = random.normal(size=(sum(sizes), 2)).round(seed % 3), np.cumsum([0, *sizes])
    drawn = random.geometric(random.uniform(0.1, 1), len(points)) + 1000 * np.repeat(range(len(sizes)), sizes)
    labels = np.unique(drawn, return_inverse=True)[1]
    alone = [choosing._silhouette(job, points[own], labels[own]) for own in map(slice, bounds, bounds[1:])]
    assert choosing_each.silhouette_of_each(points, bounds, labels).tolist() == alone


@given(seeds, st.lists(st.integers(1, 9), min_size=1, max_size=4), st.sampled_from([1, 5, 1000]))
def test_repeats_are_found_however_the_points_are_cut_into_runs(seed, sizes, cells):
    random, bounds = np.random.default_rng(seed), np.cumsum([0, *sizes])
    points, order = random.integers(0, 2, (sum(sizes), 2)), random.permutation(sum(sizes))
    rows = points[order].tolist()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "_CELLS_AT_ONCE", cells)
        found = sampling.first_of_equals(points, bounds, order)
    assert found.tolist() == [at in bounds or row != rows[at - 1] for at, row in enumerate(rows)]


def test_estimates_choose_as_whole_silhouettes_do(db, monkeypatch):
    points = blobs(1, 400, side=3, spread=0.2)[0]
    expected = chosen(db, points)
    monkeypatch.setattr(choosing, "PROBES", 100)
    assert chosen(db, points) == expected


@pytest.mark.parametrize("clauses", ["", "USING BIRCH"])
def test_many_clusters_are_found_in_any_order(db, clauses):
    points = blobs(0, 1000, side=7)[0]
    rows, note = chosen(db, points, clauses)
    assert len(rows) == 49
    assert note.startswith("chose K 49, which has the best silhouette")
    assert note.endswith("from 2 to 125")
    db.execute("SET threads = 1")
    assert np.array(chosen(db, points[::-1], clauses)[0]) == pytest.approx(np.array(rows))


def test_a_coarse_grouping_does_not_hide_a_fine_one(db):
    assert len(chosen(db, nested(3))[0]) == 36
    rows, note = chosen(db, nested(50))
    assert len(rows) == 4
    assert "the finer K 36 fits well too" in note


@pytest.mark.parametrize("kind", ["uniform", "normal", "grid"])
def test_noise_is_not_cut_into_tiny_clusters_and_gets_a_note(db, kind):
    random, shape = np.random.default_rng(0), (600, 3)
    points = {
        "uniform": random.random(shape),
        "normal": random.normal(size=shape),
        "grid": random.integers(0, 7, shape),
    }
    rows, note = chosen(db, points[kind])
    assert len(rows) <= 6
    assert "fits well; " in note
    assert "HDBSCAN" in note


@pytest.mark.parametrize("clauses", ["", "USING BIRCH"])
@pytest.mark.parametrize("shape", [(160, 2), (700, 1), (700, 2), (3000, 2)])
def test_one_smooth_heap_of_rows_gets_few_clusters(db, shape, clauses):
    rows, note = chosen(db, np.random.default_rng(1).normal(size=shape), clauses)
    assert len(rows) <= 3
    assert note.startswith(f"chose K {len(rows)} (silhouette ")


def test_birch_chooses_from_summaries_of_many_rows(db, monkeypatch):
    monkeypatch.setattr(birch, "SILHOUETTE_ROWS", 600)
    new_tree = birch._new_tree
    monkeypatch.setattr(birch, "_new_tree", lambda settings, job: new_tree(settings._replace(most_summaries=150), job))
    assert len(chosen(db, blobs(0, 5000, side=5, spread=0.08)[0], "USING BIRCH")[0]) == 25


@pytest.mark.parametrize(("clauses", "counts"), [("", [2, 3]), ("WITH THRESHOLD 0", [30, 30])])
def test_birch_chooses_for_each_partition(db, clauses, counts):
    rows = "SELECT i // 30 AS p, i % (2 + p) * 10 + sin(i) AS x FROM range(60) r(i)"
    mined = f"MINE CLUSTERS OF x FROM ({rows}) PARTITION BY p USING BIRCH {clauses}"
    assert db.execute(f"SELECT count(*) FROM ({mined}) GROUP BY p ORDER BY p").fetchall() == [(n,) for n in counts]


def test_a_sample_chooses_as_all_the_rows_do_and_keeps_a_small_remote_cluster(job, monkeypatch):
    random = np.random.default_rng(0)
    centres = np.repeat(random.uniform(-20, 20, (6, 16)), [1500, 1000, 800, 500, 290, 10], axis=0)
    points = np.unique(centres + random.normal(size=centres.shape), axis=0)
    quick = choosing.choose_k(job, points, 0)
    monkeypatch.setattr(choosing, "MOST_VALUES_SEARCHED", math.inf)
    full = choosing.choose_k(job, points, 0)
    assert quick.k == full.k == 6
    assert quick.silhouette == pytest.approx(full.silhouette, abs=0.01)


@pytest.mark.parametrize("method", ["KMEANS", "BIRCH"])
def test_a_remote_row_that_decides_k_is_warned_of(db, method):
    mining = f"MINE CLUSTERS OF if(i = 0, 1e6, i % 2 * 10 + sin(i)) AS x FROM range(300) t(i) USING {method}"
    chosen = db.execute(mining)
    assert [row[1] for row in chosen.fetchall()] == [299, 1]
    assert chosen.notes[-1].startswith("one cluster has over 99% of the rows")
    assert not db.execute(f"{mining} WITH K 2").notes


@pytest.mark.parametrize("clauses", ["", "USING BIRCH"])
@pytest.mark.parametrize("seed", range(5))
def test_a_few_rows_of_noise_are_not_cut_into_tiny_clusters(db, seed, clauses):
    assert len(chosen(db, np.random.default_rng(seed).normal(size=(50, 2)), clauses)[0]) <= 7


@pytest.mark.parametrize("size", [150, 1500])
def test_the_steps_of_a_rounded_column_are_not_clusters(db, size):
    values = np.random.default_rng(0).normal(np.arange(size) % 2 * 16, 2.5).round()
    rows, note = chosen(db, values[:, None])
    assert [row[1] for row in rows] == pytest.approx([size / 2] * 2, abs=2)
    assert note.endswith(f"from 2 to {math.isqrt(len(set(values)))}")


@pytest.mark.parametrize(
    ("k", "each", "spread"),
    [(4, 2, 0.02), (9, 3, 0.02), (16, 4, 0.02), (16, 11, 0.02), (5, 2, 0), (16, 8, 0), (16, 30, 0)],
)
def test_plain_clusters_are_found_however_small(db, k, each, spread):
    centres = np.column_stack(np.divmod(np.arange(k), math.isqrt(k))).repeat(each, axis=0)
    rows, note = chosen(db, np.random.default_rng(0).normal(centres, spread))
    assert [row[1] for row in rows] == [each] * k
    assert "the best silhouette" in note


@given(st.integers(0, 1000), st.lists(st.integers(1, 30), min_size=1, max_size=3))
@settings(max_examples=25)
def test_choices_among_few_points_equal_the_twin(job, seed, sizes):
    random = np.random.default_rng(seed)
    each = [random.normal(random.integers(0, 3, (size, 2)), random.choice([0, 0.03, 0.3])).round(2) for size in sizes]
    each = [points[np.lexsort(points.T[::-1])] for points in each]
    found = choosing_each.choose_each(job, np.concatenate(each), np.cumsum([0, *sizes]), seed)
    for points, k, score, fits_well in zip(each, found.k, found.silhouettes, found.fits_well, strict=True):

        def labels_for(k, is_quick, points=points):
            return kmeans_of_each(job, points, np.array([0, len(points)]), k, seed, is_quick=is_quick).tolist()

        scores = twin.silhouettes_that_count(points.tolist(), labels_for)
        best = max(scores.values(), default=-math.inf)
        assert score == pytest.approx(best if fits_well else scores[min(k for k in scores if scores[k] >= best - 0.05)])
        assert not scores or scores[k] == pytest.approx(score)


@pytest.mark.filterwarnings("ignore::mql.DataWarning")
@pytest.mark.parametrize("method", ["KMEANS", "BIRCH"])
@pytest.mark.parametrize("size", [120, 300])
def test_doubts_name_their_partitions(db, method, size):
    x = "CASE shop WHEN 'a' THEN i % 2 * 10 + sin(i) WHEN 'd' THEN if(i = 0, 1e6, sin(i)) ELSE i END"
    rows = f"SELECT shop, {x} AS x FROM unnest(['a', 'b', 'c', 'd']) s(shop), range({size}) r(i)"
    no_fit, lopsided = db.execute(f"MINE CLUSTERS OF x FROM ({rows}) PARTITION BY shop USING {method}").notes
    assert no_fit.startswith("where shop = b and in 1 other partition, no number of clusters fits well; ")
    assert lopsided.startswith("where shop = d, one cluster has over 99% of the rows")
