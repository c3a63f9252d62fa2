"""The three methods against their twins."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy

import mql
from mql.families.clusters import birch as birch_passes
from mql.families.clusters import hierarchical, passes
from mql.families.clusters import kmeans as kmeans_passes
from mql.kernels.clusters import birch, distances, kmeans, lloyd, sampling
from mql.kernels.clusters import linkage as chains
from mql.kernels.job import Job
from tests.families.clusters import twin

grid_points = st.tuples(st.integers(-4, 4), st.integers(-4, 4))
seeds = st.integers(0, 1000)


def register(db, points):
    db.register("t", pa.table(list(zip(*points, strict=True)), names=["x", "y", "z"][: len(points[0])]))


def mine(db, points, clauses):
    register(db, points)
    return db.execute(f"MINE CLUSTERS OF x, y FROM t {clauses}").fetchall()


def error(rows):
    return sum(count * radius**2 for _, count, radius, *_ in rows)


def blobs(seed, size, side=4, spread=0.12):
    random = np.random.default_rng(seed)
    centres = random.integers(0, side, (size, 2))
    points = centres + random.normal(0, spread, (size, 2))
    return points.tolist(), float(((points - centres) ** 2).sum())


@given(st.lists(grid_points, min_size=1, max_size=7), st.integers(1, 3))
def test_kmeans_ends_with_each_point_at_its_nearest_centre(db, points, k):
    rows = mine(db, points, f"WITH K {k} SCALE NONE")
    assert len(rows) == len({row[3:] for row in rows}) == min(k, len(set(points)))
    assert sum(row[1] for row in rows) == len(points)
    assert error(rows) == pytest.approx(sum(min(math.dist(one, row[3:]) for row in rows) ** 2 for one in points))


def test_kmeans_finds_the_best_clustering_of_a_few_points(db):
    """On fixed sets, since a rare one traps it in a local optimum."""
    random = np.random.default_rng(0)
    for k in [2, 3] * 15:
        points = random.integers(-4, 5, (7, 2)).tolist()
        assert error(mine(db, points, f"WITH K {k} SCALE NONE")) == pytest.approx(twin.least_error(points, k), rel=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_breathing_and_sampling_reach_the_true_error(db, monkeypatch, seed):
    points, truth = blobs(seed, 6000, side=8)
    statement = f"WITH K 64 SCALE NONE SEED {seed}"
    assert error(mine(db, points, statement)) <= truth
    with monkeypatch.context() as patch:
        patch.setattr(kmeans, "SAMPLE_SIZE", 0)
        patch.setattr(kmeans, "SAMPLE_PER_CENTRE", 30)
        assert error(mine(db, points, statement)) <= truth
    monkeypatch.setattr(kmeans, "DEEPEST_BREATH", 0)
    assert error(mine(db, points, statement)) > 1.05 * truth


def test_sampling_keeps_a_tiny_remote_cluster(db):
    points = [*blobs(0, 60_000, side=2)[0], [500.0, 0.0], [501.0, 0.0]]
    assert mine(db, points, "WITH K 5 SCALE NONE")[-1] == (5, 2, 0.5, 500.5, 0.0)


@pytest.mark.parametrize("clauses", ["WITH K 7", "USING HIERARCHICAL WITH K 7 LINKAGE AVERAGE", "USING HIERARCHICAL"])
@given(seed=st.integers(0, 9))
def test_threads_bounds_and_row_order_change_nothing(db, monkeypatch, clauses, seed):
    points = np.round(blobs(seed, 150, spread=0.4)[0], 1).tolist()
    monkeypatch.setattr(lloyd, "POINTS_PER_BLOCK", 32)
    monkeypatch.setattr(distances, "CELLS_AT_ONCE", 1000)
    outcomes = []
    for threads, bounds, rows in ((2, True, points), (1, False, points[::-1])):
        db.execute(f"SET threads = {threads}")
        monkeypatch.setattr(lloyd, "USE_BOUNDS", bounds)
        monkeypatch.setattr(kmeans, "BREATHS_AHEAD", 16 if bounds else -99)
        outcomes.append(mine(db, rows, clauses))
    assert outcomes[0] == outcomes[1]


@given(seeds, st.integers(1, 70), st.integers(1, 9), st.integers(1, 12))
def test_tiles_change_nothing(monkeypatch, seed, size, dimensions, k):
    random, job = np.random.default_rng(seed), Job(1, 0, math.inf)
    points, weights = random.integers(-3, 4, (size, dimensions)) / 3, random.integers(1, 4, size) / 1
    outcomes = []
    for most in (0, 1000):
        monkeypatch.setattr(lloyd, "MOST_VALUES_TILED", most)
        outcomes.append([array.tolist() for array in kmeans.kmeans(job, points, k, seed, weights)])
    job.close()
    assert outcomes[0] == outcomes[1]


@given(seeds, st.integers(1, 11), st.integers(1, 20))
def test_each_point_gets_the_first_of_its_nearest_centres(seed, dimensions, k):
    random, job = np.random.default_rng(seed), Job(1, 0, math.inf)
    points, centres = (random.integers(-2, 3, (size, dimensions)) / 1 for size in (30, k))
    squares, bounds = ((points[:, None] - centres) ** 2).sum(axis=2), lloyd.Bounds.of(len(points))
    labels, least = lloyd.nearest_centres(job, points, centres, bounds)
    job.close()
    assert labels.tolist() == squares.argmin(axis=1).tolist()
    assert least.tolist() == squares.min(axis=1).tolist()
    assert bounds.runner_up.tolist() == [math.sqrt(sorted([*row, math.inf])[1]) for row in squares]


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), max_size=40))
def test_points_are_sorted_by_their_values(rows):
    points = np.array(rows, float).reshape(-1, 3)
    assert list(map(tuple, points[sampling.in_value_order(points)])) == sorted(rows)


@pytest.mark.parametrize(
    "method",
    [
        "WITH K {}",
        "WITH",
        "USING BIRCH WITH",
        "USING BIRCH WITH K {} THRESHOLD 0.1",
        "USING BIRCH WITH THRESHOLD 0.0{} MAXCLUSTERS 25",
        "USING HIERARCHICAL WITH K {}",
        "USING HIERARCHICAL WITH K {} DISTANCE GOWER",
        "USING HIERARCHICAL WITH LINKAGE AVERAGE",
    ],
)
@given(seeds, st.integers(1, 5), st.sampled_from(["x", "x, y, z"]), st.sampled_from(["STANDARD", "NONE"]))
@settings(max_examples=12)
def test_small_partitions_together_get_the_clusters_of_each_alone(db, monkeypatch, method, seed, k, of, scale):
    monkeypatch.setattr(passes, "ROWS_TOGETHER", 40)
    monkeypatch.setattr(kmeans, "BREATHS_AHEAD", -99 if seed % 2 else 16)
    random = np.random.default_rng(seed)
    keys, x, y = random.geometric(0.3, 90), random.normal(size=90).round(1), random.integers(0, 3, 90)
    z = np.where(keys % 2, random.choice([0.3, 0.1 + 0.2], 90), random.random(90))
    db.register("t", pa.table({"p": keys, "x": np.where(keys == 3, np.nan, x), "y": y, "z": z}))
    statement = f"MINE CLUSTERS OF {of} FROM t PARTITION BY p {method.format(k)} SCALE {scale} SEED {seed}"
    together = db.execute(statement).fetchall()
    with monkeypatch.context() as patch:
        patch.setattr(kmeans_passes, "kmeans_together", lambda *_: None)
        patch.setattr(birch_passes, "MOST_ROWS_TOGETHER", 0)
        patch.setattr(hierarchical, "in_tasks", lambda costs: [slice(at, at + 1) for at in range(len(costs))])
        assert db.execute(statement).fetchall() == together


@pytest.mark.parametrize("name", ["SINGLE", "COMPLETE", "AVERAGE"])
@given(
    points=st.lists(grid_points, min_size=2, max_size=40),
    links=st.sampled_from([2, 99]),
    gaps=st.sampled_from([0, 8, 99]),
)
@settings(max_examples=25)
def test_ties_fall_as_they_do_with_all_the_distances(db, monkeypatch, name, points, links, gaps):
    monkeypatch.setattr(chains, "LINKS_WITH_ROWS", links)
    monkeypatch.setattr(chains, "PLACES_PER_GAP", gaps)
    found = mine(db, points, f"USING HIERARCHICAL WITH LINKAGE {name} DISTANCE MANHATTAN SCALE NONE")
    assert found == twin.chain_merges(sorted(points), name)


@pytest.mark.parametrize("name", ["SINGLE", "AVERAGE"])
@pytest.mark.parametrize("is_paired", [False, True])
def test_the_longest_chain_and_the_most_pairs_have_rows_enough(db, name, is_paired):
    line = [-((120 - at) ** 2) for at in range(120)]
    points = sorted((x, y) for x in line[: 60 if is_paired else 120] for y in range(1 + is_paired))
    found = mine(db, points, f"USING HIERARCHICAL WITH LINKAGE {name} DISTANCE MANHATTAN SCALE NONE")
    assert found == twin.chain_merges(points, name)


def test_k_is_chosen_by_silhouette(db):
    register(db, blobs(0, 900, side=3)[0])
    result = db.execute("MINE CLUSTERS FROM t")
    assert len(result) == 9
    assert "chose K 9" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("linkage", "name"),
    [("WARD", "EUCLIDEAN")]
    + [
        (linkage, name)
        for linkage in ("SINGLE", "COMPLETE", "AVERAGE")
        for name in ("EUCLIDEAN", "MANHATTAN", "COSINE", "GOWER")
    ],
)
@given(rows=st.lists(st.tuples(st.integers(-4, 4), st.integers(-4, 4), st.sampled_from("abc")), min_size=2, max_size=9))
def test_each_merge_is_of_a_closest_pair(db, linkage, name, rows):
    rows = sorted(rows if name == "GOWER" else [row[:2] for row in rows])
    distance = {"EUCLIDEAN": math.dist, "MANHATTAN": twin.manhattan, "COSINE": twin.cosine, "GOWER": twin.gower(rows)}[
        name
    ]
    register(db, rows)
    merges = db.execute(
        f"MINE CLUSTERS FROM t USING HIERARCHICAL WITH LINKAGE {linkage} DISTANCE {name} SCALE NONE"
    ).fetchall()
    clusters = {number: [row] for number, row in enumerate(rows, 1)}
    for step, first, second, height, count in merges:
        assert height == pytest.approx(twin.least_linkage_distance(clusters.values(), linkage, distance), abs=1e-6)
        one, other = clusters.pop(first), clusters.pop(second)
        assert height == pytest.approx(twin.linkage_distance(one, other, linkage, distance), abs=1e-6)
        clusters[len(rows) + step] = one + other
        assert count == len(one + other)
    assert len(clusters) == 1


@pytest.mark.parametrize("linkage", ["WARD", "SINGLE", "COMPLETE", "AVERAGE"])
def test_a_hierarchy_is_cut_as_scipy_cuts_it(db, linkage):
    points = np.array(blobs(1, 700, spread=0.3)[0])
    tree = hierarchy.linkage((points - points.mean(axis=0)) / points.std(axis=0), linkage.lower())
    labels = hierarchy.fcluster(tree, 6, "maxclust")
    register(db, points.tolist())
    db.execute(f"CREATE MODEL m AS MINE CLUSTERS FROM t USING HIERARCHICAL WITH K 6 LINKAGE {linkage}")
    predicted = db.execute("PREDICT FROM t USING m").arrow()["cluster"].to_pylist()
    assert len(set(zip(labels, predicted, strict=True))) == len(set(predicted)) == 6


def test_too_many_rows_for_a_hierarchy_are_refused(db):
    with pytest.raises(mql.Error, match="BIRCH"):
        db.execute("MINE CLUSTERS OF range FROM range(20001) USING HIERARCHICAL")


@given(seeds, st.integers(1, 60), st.sampled_from([0, 0.2, 0.7]), st.sampled_from([0, 1e9]))
def test_birch_with_one_leaf_equals_the_twin(db, monkeypatch, seed, size, threshold, offset):
    monkeypatch.setattr(birch, "BRANCHING", 64)
    points = (np.array(blobs(seed, size)[0]) + offset - offset).tolist()
    rows = mine(db, (np.array(points) + offset).tolist(), f"USING BIRCH WITH THRESHOLD {threshold} SCALE NONE")
    expected = sorted(
        (*twin.centre(own), len(own), math.sqrt(twin.scatter(own) / len(own)))
        for own in twin.summaries(points, threshold)
    )
    found = sorted((x - offset, y - offset, count, radius) for _, count, radius, x, y in rows)
    assert np.array(found) == pytest.approx(np.array(expected), abs=1e-5)


@given(
    seeds, st.integers(1, 3000), st.sampled_from([1, 2, 30, 5000]), st.sampled_from([3, 12]), st.sampled_from([1, 9])
)
def test_birch_keeps_its_bound_and_every_moment(db, monkeypatch, seed, size, most, branching, digits):
    monkeypatch.setattr(birch, "BRANCHING", branching)
    points = np.round(blobs(seed, size)[0], digits)
    outcomes = []
    for batch in (700, 10_000):
        monkeypatch.setattr(passes, "ROWS_PER_BATCH", batch)
        outcomes.append(mine(db, points.tolist(), f"USING BIRCH WITH MAXCLUSTERS {most} SCALE NONE"))
    assert outcomes[0] == outcomes[1]
    rows = np.array(outcomes[0])
    counts, centres, mean = rows[:, 1], rows[:, 3:], points.mean(axis=0)
    assert len(np.unique(centres, axis=0)) == len(rows) <= most
    assert counts.sum() == size
    assert counts @ centres / size == pytest.approx(mean, abs=1e-9)
    assert error(rows) + counts @ ((centres - mean) ** 2).sum(axis=1) == pytest.approx(
        ((points - mean) ** 2).sum(), abs=1e-9
    )


@pytest.mark.parametrize("method", ["KMEANS", "BIRCH", "HIERARCHICAL"])
def test_standardising_ignores_each_column_s_origin_and_unit(db, method):
    points = np.array(blobs(0, 400, side=2)[0])
    plain = np.array(mine(db, points.tolist(), f"USING {method} WITH K 4"))
    moved = np.array(mine(db, (points * [1e-9, 1] + [0, 1e9]).tolist(), f"USING {method} WITH K 4"))
    assert (moved - [0, 0, 0, 0, 1e9]) / [1, 1, 1, 1e-9, 1] == pytest.approx(plain, abs=1e-5)
    assert sorted(np.round(plain[:, 3:]).tolist()) == [[0, 0], [0, 1], [1, 0], [1, 1]]


@given(seeds, st.integers(8, 60), st.integers(2, 5))
def test_predict_and_evaluate_agree_with_the_result_and_the_twin(db, seed, size, k):
    points = blobs(seed, size, spread=0.5)[0]
    register(db, points)
    rows = db.execute(f"CREATE OR REPLACE MODEL m AS MINE CLUSTERS FROM t WITH K {k} SCALE NONE; FROM m").fetchall()
    predicted = db.execute("PREDICT FROM t USING m").fetchall()
    for x, y, cluster, distance in predicted:
        assert (pytest.approx(distance), cluster) == min((math.dist((x, y), row[3:]), row[0]) for row in rows)
    labels = [row[2] for row in predicted]
    assert [labels.count(row[0]) for row in rows] == [row[1] for row in rows]
    (figures,) = db.execute("EVALUATE FROM t USING m").fetchall()
    assert figures == pytest.approx((size, error(rows), twin.silhouette(points, labels)))


def test_a_failure_inside_birch_s_scan_leaves_the_database_usable(db):
    with pytest.raises(mql.Error, match="late"):
        db.execute("MINE CLUSTERS OF if(range < 3000000, range, error('late')) FROM range(4000000) USING BIRCH")
    with pytest.raises(mql.Error, match="too large"):
        db.execute("MINE CLUSTERS OF range * 1e200 FROM range(4000000) USING BIRCH")
    assert db.execute("SELECT 1").fetchall() == [(1,)]


WIDE = "SELECT range * 1.5 AS x, (range % 3)::DOUBLE AS y, {x: range % 4 * 7.0} AS st, [range % 2] AS l FROM range(12)"


@pytest.mark.parametrize(
    "of",
    [
        "*, x * y AS product",
        "* EXCLUDE (y), y * 2",
        "a.* EXCLUDE (a.y), ln(a.y + 1)",
        "* REPLACE (a.x * a.x AS x) RENAME (y AS z)",
        "* LIKE 'x%', y + 1",
        "st.*, y",
        "st.x",
        "a.st.x + 1e-3, memory.main.a.y",
        "a.x * $two, #2",
        "COLUMNS('^[xy]$') * 2",
        "x * 2 AS twice, twice + y AS total",
        "[st.x FOR st IN [{x: a.y}]][1] AS first",
    ],
)
def test_a_model_finds_its_columns_in_another_table(db, of):
    db.execute(f"CREATE TABLE a AS {WIDE}; CREATE TABLE other AS SELECT 9 AS twice, l, st, y, x FROM a")
    rows = db.execute(f"CREATE MODEL m AS MINE CLUSTERS OF {of} FROM a WITH K 2; FROM m", {"two": 2}).fetchall()
    assert db.execute("EVALUATE FROM other USING m").fetchall()[0][:2] == (12, pytest.approx(error(rows)))


def test_new_rows_need_only_the_columns_that_a_star_chose(db):
    db.execute(f"CREATE MODEL m AS MINE CLUSTERS OF * EXCLUDE (y), x * x FROM ({WIDE}) WITH K 2")
    assert len(db.execute("PREDICT FROM (SELECT 1 AS x) USING m")) == 1


@pytest.mark.parametrize(
    ("of", "words"),
    [
        ("a.x - avg(a.x) OVER ()", "window"),
        ("a.x / (SELECT max(x) FROM t)", "subquery"),
        ("sum(a.x)", "aggregate"),
        ("geomean(a.x + 1)", "aggregate"),
        ("a.x - b.x", "two columns named x"),
    ],
)
def test_a_model_refuses_what_one_new_row_cannot_give(db, of, words):
    with pytest.raises(mql.Error, match=words):
        db.execute(f"CREATE TABLE t AS {WIDE}; CREATE MODEL m AS MINE CLUSTERS OF {of} FROM t a, t b WITH K 1")


@pytest.mark.parametrize("method", ["KMEANS", "BIRCH"])
def test_a_column_without_values_is_named(db, method):
    statement = f"MINE CLUSTERS OF x, NULL::DOUBLE AS gap FROM ({WIDE}) USING {method} WITH K 2"
    assert "no row has a value in gap;" in " ".join(db.execute(statement).notes)
    with pytest.raises(mql.Error, match="no row has a value in gap"):
        db.execute(f"CREATE MODEL m AS {statement}")


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("MINE CLUSTERS OF sum(x) FROM t GROUP BY y", "subquery"),
        ("MINE CLUSTERS OF x FROM t WHERE y > 0 GROUP BY x", "subquery"),
        ("PREDICT FROM t USING MODEL m", "write USING m"),
        ("PREDICT FROM t WHERE cluster = 1 USING m", "HAVING"),
        ("MINE CLUSTERS OF x FROM reader USING BIRCH", "SCALE NONE"),
    ],
)
def test_a_mistake_gets_a_way_out(db, statement, words):
    db.execute(f"CREATE TABLE t AS {WIDE}; CREATE MODEL m AS MINE CLUSTERS FROM t WITH K 2")
    db.register("reader", pa.table({"x": [1.0, 2.0]}).to_reader())
    with pytest.raises(mql.Error, match=words):
        db.execute(statement)


def test_birch_reads_once_without_scaling(db):
    db.register("reader", pa.table({"x": [1, 2]}).to_reader())
    assert len(db.execute("MINE CLUSTERS OF x FROM reader USING BIRCH WITH SCALE NONE")) == 2


def test_a_variant_passes_through_partitions_and_predictions(db):
    db.execute("CREATE TABLE t AS SELECT range::VARIANT AS v, range / 2 AS x FROM range(2)")
    db.execute("CREATE MODEL m AS MINE CLUSTERS FROM t WITH K 1")
    for statement in ("PREDICT FROM t USING m", "MINE CLUSTERS FROM t PARTITION BY v WITH K 1"):
        assert db.execute(f"SELECT v FROM ({statement})").fetchall() == [(0,), (1,)]
