import io
import sqlite3
from concurrent.futures import CancelledError
from contextlib import closing
from datetime import date
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.execution.dataset import MemoryDataset
from mql.families.trees import growing, learning
from mql.families.trees import operator as mine
from mql.families.trees.learning import ValueSummary
from mql.families.trees.rows import CodedRows, RowLayout, as_table
from mql.kernels.job import Job
from mql.kernels.sketches import DistinctSketch, RowSample, row_hashes
from mql.kernels.trees import binning, pruning, subtrees
from mql.kernels.trees.model import Batch, DecisionTree, SplitRules
from mql.kernels.trees.scatter import ScatterMatrix, ValueRanges
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.schema import Attribute, Schema
from mql.shell.formats import FORMATS
from tests.families.trees import twin

NUMBERS = st.none() | st.integers(-3, 6)
FLOATS = st.none() | st.sampled_from([-1e300, -0.0, 0.0, 0.1, 0.1 + 0.2, 1e-7, 1.8e9, 1.8e9 + 1e-3])
TEXTS = st.none() | st.sampled_from(["", "a", "it's", 'say "b"', "NULL", "é", "x\ny"])
DATES = st.none() | st.dates(date(1969, 12, 25), date(1970, 1, 9))
CRITERIA = st.sampled_from(["GINI", "ENTROPY", None])
AWKWARD = {"it's": pa.int64(), 'a "b"': pa.float64(), "select": pa.string(), "the day": pa.date32(), "y": pa.int64()}
MIXED = """
CREATE TABLE t AS SELECT *, if(a > 4000, 3, 0) + (c < 'c3')::INT + hash(i, 4) % 100 / 40 AS y FROM (
    SELECT i, nullif(hash(i, 1) % 9000, 7) / 1 AS a, nullif(hash(i, 2) % 9, 0) AS b, 'c' || nullif(hash(i, 3) % 20, 0) AS c
    FROM range(3000) r(i))
"""


def table_of(rows, types):
    return pa.table(
        [pa.array(column, kind) for column, kind in zip(zip(*rows, strict=True), types.values(), strict=True)],
        list(types),
    )


def mining(criterion, options):
    role, chosen = ("CLASS", f"CRITERION {criterion}") if criterion else ("VALUE", "")
    return f"MINE TREE PREDICTING {role} y FROM t WITH {chosen} {options}"


def rows_of_leaves(db, statement, columns):
    return [
        db.execute(f"SELECT {columns} FROM t WHERE {leaf[0]}").fetchall() for leaf in db.execute(statement).fetchall()
    ]


def assert_sql_predicts_alike(db, table):
    ((sql,),) = db.execute("SHOW SQL FOR m").fetchall()
    predicted = db.execute(f"SELECT prediction FROM (PREDICT FROM {table} USING m)").fetchall()
    assert db.execute(f"SELECT {sql} FROM {table}").fetchall() == predicted
    rows, lite = db.execute(f"FROM {table}"), sqlite3.connect(":memory:")
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in rows.columns)
    lite.execute(f"CREATE TABLE t ({names})")
    lite.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(rows.columns))})", rows.for_display())
    assert lite.execute(f"SELECT {sql} FROM t").fetchall() == predicted
    lite.close()


@given(
    st.lists(st.tuples(NUMBERS, FLOATS, st.integers(0, 3)), min_size=1, max_size=25),
    CRITERIA,
    st.integers(1, 3),
    st.integers(0, 6),
)
def test_a_tree_over_numbers_is_its_twin(rows, criterion, min_leaf, depth):
    with mql.connect() as db:
        db.register("t", table_of(rows, {"a": pa.int64(), "b": pa.float64(), "y": pa.int64()}))
        found = rows_of_leaves(db, mining(criterion, f"MINLEAF {min_leaf} DEPTH {depth}"), "*")
    expected = twin.leaves([(row[:2], row[2]) for row in rows], criterion, min_leaf, depth)
    assert found == [[(*values, target) for values, target in leaf] for leaf in expected]


@given(st.lists(st.tuples(TEXTS, st.integers(0, 3)), min_size=1, max_size=25), CRITERIA, st.integers(1, 3))
def test_a_split_on_categories_is_the_best_subset(rows, criterion, min_leaf):
    with mql.connect() as db:
        db.register("t", table_of(rows, {"a": pa.string(), "y": pa.int64()}))
        found = rows_of_leaves(db, mining(criterion, f"MINLEAF {min_leaf} DEPTH 1"), "a, y")
    expected = twin.leaves([(row[:1], row[1]) for row in rows], criterion, min_leaf, 1)
    ours, theirs = (float(sum(twin.impurity(leaf, criterion) for leaf in leaves)) for leaves in (found, expected))
    assert ours == pytest.approx(theirs)


@given(
    st.lists(st.tuples(NUMBERS, FLOATS, TEXTS, DATES, st.integers(0, 2)), min_size=2, max_size=60),
    CRITERIA,
    st.sampled_from(["AUTO", "NONE"]),
)
def test_conditions_and_sql_are_exact(rows, criterion, prune):
    with mql.connect() as db:
        db.register("everything", table_of(rows, AWKWARD))
        db.register("t", table_of(rows[::2], AWKWARD))
        db.execute(f"CREATE MODEL m AS {mining(criterion, f'PRUNE {prune}')}")
        sizes = [size for (size,) in db.execute("SELECT lhs_count FROM m").fetchall()]
        assert list(map(len, rows_of_leaves(db, "FROM m", "y"))) == sizes
        assert sum(sizes) == len(rows[::2])
        assert_sql_predicts_alike(db, "everything")


def test_a_very_deep_tree_has_sql(db):
    db.execute("CREATE TABLE t AS SELECT i / 1 AS x, i % 2 AS y FROM range(1200) r(i)")
    db.execute("CREATE MODEL m AS MINE TREE PREDICTING y FROM t WITH PRUNE NONE")
    assert len(db.execute("FROM m")) == 1200
    assert_sql_predicts_alike(db, "t")


def test_many_categories_are_split_along_an_ordering(db):
    db.execute("CREATE TABLE t AS SELECT 'c' || i % 70000 AS c, hash(c) % 3 = 0 AS y FROM range(140000) r(i)")
    assert db.execute("SELECT confidence FROM (MINE TREE OF c PREDICTING y FROM t WITH PRUNE NONE)").fetchall() == [
        (1,),
        (1,),
    ]


@pytest.mark.parametrize(
    "clauses", ["y > 4", "y", "y WITH LEAVES LINEAR DEPTH 4", "CLASS round(y) WITH CRITERION ENTROPY"]
)
def test_threads_order_and_batches_change_nothing(db, monkeypatch, clauses):
    db.execute(MIXED)
    in_one_go = db.execute(f"MINE TREE OF a, b, c FROM t PREDICTING {clauses}").fetchall()
    monkeypatch.setattr(mine, "SMALL_NODE", 300)
    expected = db.execute(f"SET threads = 1; MINE TREE OF a, b, c FROM t PREDICTING {clauses}").fetchall()
    monkeypatch.setattr("mql.families.trees.rows.BATCH_ROWS", 700)
    monkeypatch.setattr(growing, "_MOST_BYTES_A_PASS", 20_000)
    found = db.execute(
        f"SET threads = 3; MINE TREE OF a, b, c FROM (FROM t ORDER BY hash(i)) PREDICTING {clauses}"
    ).fetchall()
    assert found == expected
    # A large node's figures are summed in another way, which shows in their last digits.
    assert [leaf[:6] for leaf in found] == [pytest.approx(leaf[:6]) for leaf in in_one_go]


@pytest.mark.parametrize("clauses", ["y > 4", "y", "y WITH LEAVES LINEAR DEPTH 3 PRUNE NONE"])
def test_a_model_predicts_the_same_after_reopening(tmp_path, clauses):
    with mql.connect(tmp_path / "db.duckdb") as db:
        db.execute(f"{MIXED}; CREATE MODEL m AS MINE TREE OF a, b, c FROM t PREDICTING {clauses}")
        before = db.execute("PREDICT FROM t USING m").fetchall()
    with mql.connect(tmp_path / "db.duckdb") as db:
        assert db.execute("PREDICT FROM t USING m").fetchall() == before
        assert_sql_predicts_alike(db, "t")


@pytest.mark.parametrize("small", [mine.SMALL_NODE, 10])
def test_small_steps_far_from_the_origin(db, monkeypatch, small):
    monkeypatch.setattr(mine, "SMALL_NODE", small)
    db.execute(
        "CREATE TABLE t AS SELECT 1e15 + i AS x, if(i < 50, 0, 1e12) + (i % 50 > 19)::INT / 64 AS y FROM range(100) r(i)"
    )
    leaves = db.execute(
        "SELECT prediction, rmse, lhs_count FROM (MINE TREE PREDICTING y FROM t WITH PRUNE NONE)"
    ).fetchall()
    assert leaves == [(0, 0, 20), (1 / 64, 0, 30), (1e12, 0, 20), (1e12 + 1 / 64, 0, 30)]


@pytest.mark.parametrize("year", [1000, 1969, 2024, 9000])
def test_conditions_are_exact_far_from_1970(db, year):
    moment = f"TIMESTAMP '{year}-01-01' + to_microseconds(i)"
    db.execute(f"CREATE TABLE t AS SELECT {moment} AS x, i // 9 % 3 AS y FROM range(200) r(i)")
    statement = "MINE TREE PREDICTING y FROM t WITH PRUNE NONE"
    assert list(map(len, rows_of_leaves(db, statement, "y"))) == [leaf[5] for leaf in db.execute(statement).fetchall()]


def test_pruning_keeps_the_signal_and_drops_the_noise(db):
    db.execute(MIXED)
    assert 4 <= len(db.execute("MINE TREE OF a, b, c PREDICTING y FROM t")) <= 8
    assert len(db.execute("MINE TREE OF a, b PREDICTING 2 * a + 1 FROM t WITH LEAVES LINEAR")) == 1


def spending(sizes):
    """A shop for each size. The mean is 1 up to the age of 49, and then 2."""
    random, size = np.random.default_rng(0), sum(sizes)
    ages, noise = random.integers(0, 100, size), random.lognormal(-1.125, 1.5, size)
    columns = {"shop": np.arange(len(sizes)).repeat(sizes), "age": ages, "spent": (1 + (ages >= 50)) * noise}
    return pa.table(columns | {name: random.random(size) for name in "uv"})


def test_a_long_tail_does_not_prune_the_signal_away(db):
    db.register("t", spending([5000]))
    mining = "SELECT prediction, lhs_count FROM (MINE TREE OF age, u, v PREDICTING spent FROM t {})"
    means, sizes = zip(*db.execute(mining.format("")).fetchall(), strict=True)
    assert means == pytest.approx((1, 2), rel=0.1)
    assert sizes == pytest.approx((2500, 2500), rel=0.1)
    assert len(db.execute(mining.format("WITH MINLEAF 1"))) == 1


def test_a_long_tail_that_the_columns_explain_keeps_its_small_leaf(db):
    db.execute("CREATE TABLE t AS SELECT i % 100 AS x, if(x = 99, 1000, 1) AS y FROM range(1000) r(i)")
    found = db.execute("SELECT prediction, lhs_count FROM (MINE TREE PREDICTING VALUE y FROM t)").fetchall()
    assert found == [(1, 990), (1000, 10)]


def test_a_rare_class_does_not_prune_the_signal_away(db):
    db.register("t", spending([10_000]))
    mining = "SELECT lhs_count FROM (MINE TREE OF age, u, spent PREDICTING v < if(age < 50, 0.001, 0.008) FROM t {})"
    assert [size for (size,) in db.execute(mining.format("")).fetchall()] == pytest.approx([5000, 5000], rel=0.15)
    assert len(db.execute(mining.format("WITH MINLEAF 1"))) == 1


@pytest.mark.parametrize("target", ["spent", "v < age / 1600"])
def test_a_partition_with_a_far_row_gets_the_tree_that_it_would_alone(db, target):
    db.register("t", spending([20, 40, 100, 300, 1400, 1500, 1600]))
    mining = f"SELECT condition, lhs_count FROM (MINE TREE OF age, u PREDICTING {target} FROM t {{}})"
    alone = [leaf for shop in range(7) for leaf in db.execute(mining.format(f"WHERE shop = {shop}")).fetchall()]
    assert db.execute(mining.format("PARTITION BY shop")).fetchall() == alone
    assert db.execute(mining.format("PARTITION BY shop WITH MINLEAF 1")).fetchall() != alone


@pytest.mark.parametrize("size", [5000, 60_000, 400_000])
def test_repeated_rows_do_not_pass_noise_off_as_signal(db, size):
    db.execute(
        "CREATE TABLE t AS SELECT hash(i) % 60 AS age, (hash(i, 1) % 8)::VARCHAR AS car, md5(i::VARCHAR) < '8' AS coin, "
        f"(age < 10) != (md5((-i)::VARCHAR) < '2') AS y FROM range({size}) r(i)"
    )
    assert len(db.execute("MINE TREE OF age, car PREDICTING y FROM t")) <= 4
    unpruned = "EVALUATE (MINE TREE OF age, car PREDICTING coin FROM t WITH PRUNE NONE)"
    assert db.execute(f"SELECT accuracy FROM ({unpruned})").fetchall()[0][0] == pytest.approx(0.5, abs=2 / size**0.5)


@given(st.integers(0, 1000), st.integers(2, 4), st.integers(1, 5))
@settings(max_examples=15)
def test_the_shortcuts_for_classes_change_no_tree(db, seed, classes, min_leaf):
    random = np.random.default_rng(seed)
    values = random.normal(size=(3, 1500)).round(1)
    labels = np.where(random.random(1500) < 0.2, random.integers(classes, size=1500), values[0] > values[1])
    columns = {f"x{at}": pa.array(own, mask=random.random(1500) < at / 10) for at, own in enumerate(values)}
    db.register("noisy", pa.table({**columns, "y": labels}))
    text = f"MINE TREE PREDICTING CLASS y FROM noisy WITH MINLEAF {min_leaf}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(learning, "LARGE_TABLE", 1000)
        patch.setattr(mine, "SMALL_NODE", 400)
        quick = db.execute(text).fetchall()
        # No stopping at alpha, no subtracting, sketches for the values, and few nodes packed.
        patch.setattr(
            "mql.families.trees.subtrees.grow_subtree", lambda *arguments: subtrees.grow_subtree(*arguments[:-1])
        )
        patch.setattr(growing, "_MOST_BYTES_KEPT", 0)
        patch.setattr(learning, "EXACT_VALUES", 500)
        patch.setattr(mine, "SMALL_NODE", 40)
        assert db.execute(text).fetchall() == quick


def coded_rows(job, values, targets):
    examples = Examples(Schema([Attribute("x", "float", "x")] * len(values), None), values, targets)
    training = TrainingSet.of(SimpleNamespace(job=job), examples)
    bins = ValueSummary.of(training).bins(training)
    return bins, Batch(binning.coded(job, bins, values), targets / 1, values[:0], np.zeros(len(targets), bool))


@given(st.integers(0, 1000))
def test_pruning_finds_the_cheapest_subtree_at_every_alpha(seed):
    random, job = np.random.default_rng(seed), Job(1, 0, 1e9)
    values, targets = random.normal(size=(2, 40)), random.integers(3, size=40)
    bins, batch = coded_rows(job, values, targets)
    tree, alphas = (
        subtrees.grow_subtree(job, batch, bins, SplitRules(3, False, 4, 1), 0)[0],
        np.sort(random.random(6) * 3)[::-1],
    )
    job.close()
    # A split may raise the error, as it can with linear leaves.
    errors, held = random.random((2, len(tree.nodes))) * 30 / np.arange(1, len(tree.nodes) + 1)
    critical, ways = pruning.critical_alphas(tree, errors), twin.subtrees(tree.nodes["left"])
    for alpha, saving, held_error in zip(
        alphas, *pruning.pruning_path(tree, errors, held, critical, alphas), strict=True
    ):
        cheapest = min(ways, key=lambda kept: (errors[kept] + alpha).sum())
        cut, kept = pruning.pruned(tree, critical > alpha)
        assert np.flatnonzero(kept)[cut.nodes["left"] == 0].tolist() == sorted(cheapest)
        assert saving == pytest.approx(errors[0] + alpha - (errors[cheapest] + alpha).sum())
        assert held_error == pytest.approx(held[cheapest].sum())


@given(st.lists(st.tuples(FLOATS, NUMBERS), max_size=40), st.integers(0, 40), st.integers(1, 12))
def test_sketches_merge_exactly(rows, cut, most):
    values = np.array(rows, float).reshape(-1, 2).T.copy()
    hashes, parts = row_hashes(values, values[0], 0), (slice(cut), slice(cut, None), slice(None))
    first, second, whole = (DistinctSketch.of(values[0, part], most) for part in parts)
    distinct = sorted({value for value, _ in rows} - {None})
    assert first.merged(second).ordered().tolist() == whole.ordered().tolist()
    assert whole.is_whole == (len(distinct) <= most) == (whole.ordered().tolist() == distinct[:most] == distinct)
    first, second, whole = (RowSample.of(hashes[part], values[:, part], most) for part in parts)
    assert first.merged(second).hashes.tolist() == whole.hashes.tolist() == sorted(set(hashes.tolist()))[:most]
    assert row_hashes(whole.values, whole.values[0], 0).tolist() == whole.hashes.tolist()


@given(st.integers(0, 1000), st.integers(1, 59))
def test_sums_of_products_give_least_squares(seed, cut):
    random = np.random.default_rng(seed)
    values, held = random.normal(size=(3, 60)) * [[1], [1e6], [1]] + [[1e4], [0], [0]], np.arange(60) % 4 == 1
    targets = values[0] + random.normal(size=60)
    values[2, random.random(60) < 0.3] = np.nan
    parts = [
        Batch(np.empty((0, 60), np.uint16), targets, values, held).take(rows) for rows in np.split(np.arange(60), [cut])
    ]
    first, second = (ScatterMatrix.of(ValueRanges.of(part), ValueRanges.of(part).words(part)) for part in parts)
    found = first.merged(second).formula(0)
    slopes, misses = twin.least_squares(values, targets, ~held)
    assert found.slopes == pytest.approx(slopes)
    assert (found.error, found.held_error) == pytest.approx([np.square(misses[rows]).sum() for rows in (~held, held)])


@given(st.lists(st.floats() | st.integers(-9, 9).map(float), min_size=1), st.integers(1, 3), st.sampled_from([1, 40]))
def test_a_code_counts_the_thresholds_below_its_value(numbers, step, copies):
    values = np.tile(numbers, copies)
    tops = np.unique(values[~np.isnan(values)])[::-step][::-1]
    with closing(Job(1, 0, 1e9)) as job:
        (codes,) = binning.coded(job, binning.choose_bins([tops], *np.empty((2, 1, 0))), values[None])
    assert codes.tolist() == [0 if np.isnan(value) else 1 + sum(tops < value) for value in values]


def test_thresholds_are_bounded_and_observed():
    values, job = np.random.default_rng(0).normal(size=(1, 50_000)), Job(1, 0, 1e9)
    values[0, :35_000] = 0
    bins, batch = coded_rows(job, values, values[0])
    assert 0.9 * binning.QUANTILES < len(bins.tops) <= binning.QUANTILES + 3
    assert np.isin(bins.tops[1:], values).all()
    assert 0 in bins.tops
    assert (batch.codes[0] == 1 + np.searchsorted(bins.tops[1:], values[0])).all()

    block = MemoryDataset(SimpleNamespace(job=job), [as_table(batch.codes, batch.targets, batch.values)])
    rows, rules = CodedRows(block, RowLayout(bins, 0)), SplitRules(0, False, 99, 1)
    root = {0: growing.OpenNode.of_root(rows)}
    with pytest.raises(CancelledError):
        job.run(
            "",
            lambda: (
                job.cancelled.fill(1),
                growing.grow_top_levels(job, rows, bins, rules, DecisionTree.blank(), root, 1),
            ),
        )
    job.close()


def test_only_the_table_format_draws_the_tree(db):
    result = db.execute("MINE TREE PREDICTING y FROM (VALUES (chr(27) || '[2J', 'no'), ('b', 'yes')) v(x, y)")
    written = {name: io.StringIO() for name in FORMATS}
    for name, out in written.items():
        FORMATS[name](result, out)
    assert [name for name, out in written.items() if "`-- " in out.getvalue()] == ["table"]
    assert written["table"].getvalue().startswith("y\n|-- x = '\\x1b[2J': 'no' (100% of 1 row)\n")
    assert list(result.drawing(2)) == ["y: 'no' (50% of 2 rows) ..."]


def test_a_pruned_leaf_meets_a_threshold_that_it_equals(db):
    rows = "(SELECT i AS x, (i * 7919) % 100 < 75 AS y FROM range(100) t(i))"
    found = db.execute(f"MINE TREE PREDICTING y OF x FROM {rows} HAVING confidence >= 0.75").fetchall()
    assert found == [("true", True, 75, 0.75, 0.75, 100)]
