"""DBSCAN and HDBSCAN against their twins and scikit-learn, their defaults, and their models."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import cluster, datasets
from sklearn.metrics import adjusted_rand_score

import mql
from mql.charts.figures.style import GREY
from mql.families.clusters import density
from mql.kernels.clusters import kdtree
from tests.families.clusters import density_twin as twin

CENTRES = [[0, 0], [10, 0], [0, 10], [9, 9], [20, 4]]
METHODS = ["DBSCAN", "DBSCAN WITH RADIUS 0.3 MINPOINTS 3", "HDBSCAN", "HDBSCAN WITH MINSIZE 4 MINPOINTS 2"]


@st.composite
def grids(draw):
    """Whole numbers, which are full of ties and repeats, in up to several leaves."""
    random = np.random.default_rng(draw(st.integers(0, 10_000)))
    size, width, side = draw(st.sampled_from([1, 5, 17, 40, 70])), draw(st.integers(1, 3)), draw(st.integers(2, 12))
    return (random.integers(0, side, (size, width)) + 6 * random.integers(0, 3, (size, 1))).tolist()


def register(db, points):
    columns = {f"x{at}": column for at, column in enumerate(np.array(points, float).T)}
    db.register("t", pa.table({"id": np.arange(len(points)), **columns}))
    return ", ".join(columns)


def labels_of(db, points, method):
    """As PREDICT gives them, which must agree with the counts that are mined."""
    mining = f"MINE CLUSTERS OF {register(db, points)} FROM t USING {method}"
    labels = np.array(db.execute(f"SELECT cluster FROM (PREDICT ({mining})) ORDER BY id").fetchall()).ravel()
    counts = np.bincount(labels).tolist()
    assert counts[1:] == sorted(counts[1:], reverse=True)
    wanted = [*enumerate(counts[1:], 1), *([(0, counts[0])] if counts[0] else [])]
    assert [row[:2] for row in db.execute(mining).fetchall()] == wanted
    return labels


def groups(labels, noise):
    members = {label: frozenset(at for at, own in enumerate(labels) if own == label) for label in set(labels)}
    return members.pop(noise, None), set(members.values())


@pytest.fixture(params=[False, True], ids=["whole", "in small tasks"])
def _tasks(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(kdtree, "POINTS_PER_SUBTREE", 1)
        monkeypatch.setattr(kdtree, "POINTS_PER_TASK", 1)


@pytest.mark.usefixtures("_tasks")
@settings(max_examples=15)
@given(grids(), st.sampled_from([0, 1, 1.5, 2, 3, 1000]), st.integers(1, 7))
def test_dbscan_agrees_with_its_twin(db, points, radius, min_points):
    labels = labels_of(db, points, f"DBSCAN WITH RADIUS {radius} MINPOINTS {min_points} SCALE NONE")
    assert groups(labels, 0) == groups(twin.dbscan(points, radius, min_points), None)


@pytest.mark.usefixtures("_tasks")
@settings(max_examples=15)
@given(grids(), st.integers(2, 7), st.integers(1, 7))
def test_hdbscan_agrees_with_its_twin(db, points, min_size, min_points):
    labels = labels_of(db, points, f"HDBSCAN WITH MINSIZE {min_size} MINPOINTS {min_points} SCALE NONE")
    assert groups(labels, 0) == groups(twin.hdbscan(points, min_size, min_points), None)


@pytest.mark.parametrize(("width", "radius"), [(2, 0.3), (20, 4.6)])
def test_both_agree_with_scikit_learn(db, width, radius):
    points, _ = datasets.make_blobs(1500, width, centers=6, random_state=0)
    theirs = cluster.DBSCAN(eps=radius, min_samples=8).fit(points)
    ours, cores = (
        labels_of(db, points, f"DBSCAN WITH RADIUS {radius} MINPOINTS 8 SCALE NONE"),
        theirs.core_sample_indices_,
    )
    assert np.array_equal(ours == 0, theirs.labels_ < 0)
    assert groups(ours[cores], 0) == groups(theirs.labels_[cores], -1)
    # With one point, no two edges tie, so the order in which scikit-learn takes them does not matter.
    theirs = cluster.HDBSCAN(min_cluster_size=10, min_samples=1, copy=True).fit_predict(points)
    assert groups(labels_of(db, points, "HDBSCAN WITH MINSIZE 10 MINPOINTS 1 SCALE NONE"), 0) == groups(theirs, -1)


def shapes():
    random, (blobs, truth) = np.random.default_rng(0), datasets.make_blobs(1500, centers=CENTRES, random_state=1)
    return {
        "moons": datasets.make_moons(1000, noise=0.06, random_state=1),
        "rings": datasets.make_circles(1000, noise=0.05, factor=0.4, random_state=1),
        "blobs in noise": (np.vstack([blobs, random.uniform(-8, 28, (200, 2))]), np.append(truth, [-1] * 200)),
        "whole numbers": (blobs.round(), truth),
        "a few repeated rows": (np.repeat(CENTRES, 50, axis=0), np.repeat(range(5), 50)),
    }


@pytest.mark.parametrize("method", ["DBSCAN", "HDBSCAN"])
def test_the_defaults_need_no_tuning(db, method):
    for name, (points, truth) in shapes().items():
        labels = labels_of(db, points, method)
        # A few rows of noise may lie together by chance.
        assert labels.max() - (truth.max() + 1) in (0, int(truth.min() < 0)), name
        assert adjusted_rand_score(truth, labels) > 0.9, name
    labels = labels_of(db, np.random.default_rng(0).normal(size=(1000, 2)), method)
    assert (labels == 1).mean() > 0.98


@pytest.mark.parametrize("method", ["DBSCAN", "HDBSCAN"])
def test_a_column_of_few_values_is_not_used_unless_named(db, method):
    points, truth = datasets.make_blobs(600, centers=[[0, 0], [9, 9]], random_state=0)
    db.register(
        "t", pa.table({"x": points[:, 0], "y": points[:, 1], "year": 2007 + np.arange(600) % 3, "one": [1] * 600})
    )
    mining = f"MINE CLUSTERS FROM t USING {method}"
    assert db.execute(mining).notes[:2] == [
        "left out year, whose few values would split every cluster",
        "the columns used are x, y, one",
    ]
    labels = db.execute(f"PREDICT ({mining})").arrow()["cluster"]
    assert adjusted_rand_score(truth, labels) > 0.95
    for others in ("OF x, y, year FROM t", "FROM (SELECT x, year FROM t)", "FROM (FROM t LIMIT 99)"):
        assert "year" in db.execute(f"MINE CLUSTERS {others} USING {method}").columns


def test_a_stream_is_not_used_up_by_the_look_for_few_values(db):
    table = pa.table(list(np.random.default_rng(0).normal(size=(3, 300))), names=list("xyz"))
    db.register("t", table.to_reader(50))
    assert db.execute("SELECT sum(count) FROM (MINE CLUSTERS FROM t USING HDBSCAN)").fetchall() == [(300,)]


def test_a_chosen_radius_does_not_cut_whole_numbers_into_stripes(db):
    random = np.random.default_rng(0)
    ages, fares = (
        random.integers(18, 45, 900),
        np.where(np.arange(900) % 30, random.normal(10, 0.5, 900), random.uniform(20, 500, 900)),
    )
    labels = labels_of(db, np.column_stack([ages, fares]), "DBSCAN")
    assert set(labels[fares < 11]) == {1}


@pytest.mark.parametrize("method", ["DBSCAN", "HDBSCAN"])
def test_a_rounded_column_of_a_dozen_values_makes_no_stripes(db, method):
    points, truth = datasets.make_blobs(2100, centers=CENTRES[:3], random_state=0)
    points[:, 0] = points[:, 0].round()
    assert adjusted_rand_score(truth, labels_of(db, points, method)) > 0.99


def test_a_given_min_size_may_part_the_steps_of_a_rounded_column(db):
    points, _ = datasets.make_blobs(2100, centers=CENTRES[:3], random_state=0)
    points[:, 0] = points[:, 0].round()
    mining = f"MINE CLUSTERS OF {register(db, points)} FROM t USING HDBSCAN"
    assert db.execute(mining).notes == [
        "chose MINSIZE 21",
        "rows were not parted within one step of a rounded column; giving MINSIZE allows that",
    ]
    assert len(db.execute(f"{mining} WITH MINSIZE 21").fetchall()) > 10


def test_a_dozen_places_are_not_taken_for_a_rounded_column(db):
    places = np.repeat([0, 1, 11, 23, 36, 50, 65, 81, 98, 116, 135, 155], 50)
    points = np.column_stack([places, np.random.default_rng(0).normal(0, 0.01, 600)])
    assert adjusted_rand_score(places, labels_of(db, points, "HDBSCAN WITH SCALE NONE")) == 1


@pytest.mark.parametrize("method", ["DBSCAN", "HDBSCAN"])
def test_skewed_amounts_with_one_peak_are_one_cluster(db, method):
    for seed in range(4):
        labels = labels_of(db, np.random.default_rng(seed).lognormal(size=(2000, 2)), method)
        assert (labels == 1).mean() > 0.98


def test_the_noted_radius_gives_the_same_clusters(db):
    mining = f"MINE CLUSTERS OF {register(db, shapes()['blobs in noise'][0])} FROM t USING DBSCAN"
    chosen = db.execute(mining)
    (note,) = chosen.notes
    assert db.execute(f"{mining} WITH {note.removeprefix('chose ')}").fetchall() == chosen.fetchall()


def test_rounding_neither_breaks_a_chain_nor_makes_a_cluster(db):
    for method in ("DBSCAN WITH RADIUS 0.1 MINPOINTS 2", "HDBSCAN WITH MINSIZE 2"):
        assert set(labels_of(db, np.arange(100)[:, None] / 10, f"{method} SCALE NONE")) == {1}


@pytest.mark.parametrize("method", METHODS)
def test_neither_order_nor_threads_change_a_result(method):
    points, results = shapes()["blobs in noise"][0].round(1), []
    for threads in (1, 3):
        with mql.connect() as db:
            db.execute(f"SET threads = {threads}")
            columns = register(db, np.random.default_rng(threads).permutation(points))
            results.append(db.execute(f"MINE CLUSTERS OF {columns} FROM t USING {method}").fetchall())
    assert results[0] == results[1]


@pytest.mark.parametrize("method", METHODS)
def test_partitions_get_the_clusters_that_they_would_alone(db, monkeypatch, method):
    random, sizes = np.random.default_rng(0), [1, 3, 16, 17, 60, 200, 2]
    points = random.integers(0, 6, (sum(sizes), 2)) + 9 * random.integers(0, 2, (sum(sizes), 1))
    x = np.append(points[:-2, 0], [np.nan, np.nan])
    db.register("t", pa.table({"g": np.repeat(range(len(sizes)), sizes), "x": x, "y": points[:, 1]}))
    mining = f"MINE CLUSTERS OF x, y FROM t {{}} USING {method}".format
    alone = [(g, *row) for g in range(len(sizes)) for row in db.execute(mining(f"WHERE g = {g}")).fetchall()]
    for most_rows in (1000, 20):
        monkeypatch.setattr(density, "ROWS_TOGETHER", most_rows)
        assert np.array(db.execute(mining("PARTITION BY g")).fetchall()) == pytest.approx(np.array(alone))


@pytest.mark.parametrize("method", ["DBSCAN WITH RADIUS 1 MINPOINTS 3", "HDBSCAN WITH MINSIZE 3"])
def test_a_model_calls_a_far_row_noise(db, tmp_path, method):
    db.execute("CREATE OR REPLACE TABLE u AS SELECT unnest([0, 1, 2, 3, 10, 11, 12, 40]) AS x")
    db.execute(f"CREATE OR REPLACE MODEL m AS MINE CLUSTERS OF x FROM u USING {method} SCALE NONE")
    db.execute("COPY MODEL m TO $path", {"path": str(tmp_path / "m.json")})
    db.execute("LOAD OR REPLACE MODEL n FROM $path", {"path": str(tmp_path / "m.json")})
    for model in "mn":
        found = db.execute(f"PREDICT FROM (SELECT unnest([1.5, 11.5, 39, -50, NULL])::DOUBLE AS x) USING {model}")
        assert [row[1:] for row in found.fetchall()] == [(1, 0), (2, 0.5), (0, None), (0, None), (None, None)]
    assert db.execute("SELECT count, inertia FROM (EVALUATE FROM u USING m)").fetchall() == [(8, 7)]


def test_vectors_are_clustered_as_their_numbers_are(db):
    register(db, shapes()["moons"][0])
    counts = "SELECT cluster, count, radius FROM (MINE CLUSTERS OF {} FROM t USING HDBSCAN {})".format
    assert (
        db.execute(counts("[x0, x1] AS v", "")).fetchall() == db.execute(counts("x0, x1", "WITH SCALE NONE")).fetchall()
    )


@pytest.mark.parametrize("method", ["DBSCAN WITH RADIUS 0.1", "HDBSCAN"])
def test_only_noise_is_grey(db, method):
    angles = np.arange(400) * 2.4
    points = np.column_stack([np.arange(400) % 10 * 10 + np.cos(angles) / 9, np.sin(angles) / 9])
    mining = f"MINE CLUSTERS OF {register(db, [*points, [50, 90], [0, -70]])} FROM t USING {method}"
    result = db.execute(mining)
    assert [row[:2] for row in result.fetchall()] == [*((own, 40) for own in range(1, 11)), (0, 2)]
    dots = result.picture().spec()["layer"][0]["data"]["values"]
    assert sorted(dot["y"] for dot in dots if dot["fill"] == GREY.rgb) == [-70, 90]


def test_rows_that_do_not_fit_are_refused():
    with mql.connect() as db:
        db.execute("SET memory_limit = '64MB'")
        with pytest.raises(mql.Error, match="memory_limit") as caught:
            db.execute("MINE CLUSTERS OF sin(i), cos(i) FROM range(300000) r(i) USING DBSCAN")
    assert "SAMPLE" in caught.value.hint


def test_too_many_rows_are_refused_unread(monkeypatch):
    monkeypatch.setattr(density, "run_method", lambda *_, **__: pytest.fail("the rows were read"))
    with mql.connect() as db:
        db.execute("SET memory_limit = '64MB'")
        for clauses in ("USING HDBSCAN", "PARTITION BY i % 2 USING DBSCAN"):
            with pytest.raises(mql.Error, match="memory_limit"):
                db.execute(f"MINE CLUSTERS OF sin(i), cos(i) FROM range(600000) r(i) {clauses}")


def test_chance_clumps_raise_the_default_min_points(db):
    blobs, _ = datasets.make_blobs(15_000, centers=np.array(CENTRES) * 2, random_state=1)
    points = np.vstack([blobs, np.random.default_rng(0).uniform(-8, 44, (5000, 2))])
    mining = f"MINE CLUSTERS OF {register(db, points)} FROM t USING DBSCAN"
    chosen = db.execute(mining)
    assert [row[0] for row in chosen.fetchall()] == [1, 2, 3, 4, 5, 0]
    assert chosen.notes[0].endswith("MINPOINTS 26")
    assert db.execute(f"{mining} WITH {chosen.notes[0].removeprefix('chose ')}").fetchall() == chosen.fetchall()
    assert len(db.execute(f"{mining} WITH MINPOINTS 5").fetchall()) > 10


def test_own_rows_are_labelled_through_a_python_function():
    def tens(x: int) -> int:
        return x // 10

    with mql.connect() as db:
        db.create_function("tens", tens)
        mining = "MINE CLUSTERS OF tens(x) FROM (VALUES (1), (2), (3), (50), (51)) t(x) WITH K 2"
        labelled = db.execute(f"SELECT x, cluster FROM (PREDICT ({mining})) ORDER BY x").fetchall()
        assert labelled == [(1, 1), (2, 1), (3, 1), (50, 2), (51, 2)]
        with pytest.raises(mql.Error, match="cannot be stored"):
            db.execute(f"CREATE MODEL m AS {mining}")


@pytest.mark.parametrize(("written", "meant"), [("eps = 0.5", "RADIUS 0.5"), ("MIN_SAMPLES 4", "MINPOINTS 4")])
def test_other_tools_names_are_corrected(db, written, meant):
    mining = "MINE CLUSTERS OF i FROM range(9) r(i) USING DBSCAN WITH"
    with pytest.raises(mql.Error) as caught:
        db.execute(f"{mining} {written}")
    assert caught.value.hint == f"write {mining} {meant}"
