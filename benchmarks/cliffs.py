"""Ordinary inputs that invite a slow path, each beside an easy twin. A ratio of 0.2 is five times the twin's time."""

import numpy as np
import pyarrow as pa

from benchmarks import generated
from benchmarks.contests import Contests, agree, arrow_of, store

CONTESTS = Contests()
run = CONTESTS.run
TARGET = 0.2


@CONTESTS.add("Itemsets of 20,000 partitions of four baskets", "No partitions", TARGET, "ITEMSETS", "")
@CONTESTS.add("Rules of the same", "No partitions", TARGET, "RULES", "")
@CONTESTS.add("Sequences of the same", "No partitions", TARGET, "SEQUENCES", "SEQUENCE BY step")
def partitions(db, _data, noun, more):
    lines = "SELECT i // 3 AS basket, i % 3 AS step, (hash(i) % 8)::INTEGER AS item FROM range(240000) r(i)"
    db.execute(f"CREATE TABLE t AS SELECT *, basket // 4 AS shop FROM ({lines})")
    text = f"MINE {noun} OF item FROM t GROUP BY basket {more}"
    return arrow_of(db, f"{text} PARTITION BY shop WITH SUPPORT 50%"), arrow_of(db, f"{text} WITH SUPPORT 0.5%")


LEARN = "PREDICTING y OF x0, x1, c FROM t {}"
REGRESS = "PREDICTING v OF x0, x1, c FROM t {}"
# For each statement, `{}` is the place of PARTITION BY.
PARTITIONED = {
    "Clusters": "MINE CLUSTERS OF x0, x1 FROM t {} WITH K 3",
    "BIRCH": "MINE CLUSTERS OF x0, x1 FROM t {} USING BIRCH WITH K 3",
    "A choice of K": "MINE CLUSTERS OF x0, x1 FROM t {}",
    "DBSCAN": "MINE CLUSTERS OF x0, x1 FROM t {} USING DBSCAN",
    "HDBSCAN": "MINE CLUSTERS OF x0, x1 FROM t {} USING HDBSCAN",
    "Networks": "MINE NETWORK OF x0, x1, x2, y FROM t {}",
    "Networks of baskets": "MINE NETWORK OF [hash(x0) % 6, hash(x1) % 6] FROM t {}",
    "Outliers": "MINE OUTLIERS OF x0, x1 FROM t {}",
    "Features": f"MINE FEATURES {LEARN}",
    "Trees": f"MINE TREE {LEARN}",
    "Trees of a long tail": "MINE TREE PREDICTING exp(3 * x0 + 4 * x4) OF x0, x1, c FROM t {}",
    "Trees with linear leaves": f"MINE TREE {REGRESS} WITH LEAVES LINEAR",
    "Prediction rules": f"MINE RULES {LEARN}",
    "Least squares": f"MINE MODEL {REGRESS} USING LINEAR",
    "Logistic regression": f"MINE MODEL {LEARN} USING LINEAR",
    "Naive Bayes": f"MINE MODEL {LEARN} USING NAIVE BAYES",
    "Nearest neighbours": f"MINE MODEL {LEARN} USING NEAREST NEIGHBORS",
    "Boosting": f"MINE MODEL {LEARN} USING BOOSTING",
    "Boosting with `TREES 50`": f"MINE MODEL {LEARN} USING BOOSTING WITH TREES 50",
    "`EVALUATE` of trees in folds": f"EVALUATE (MINE TREE {LEARN})",
    "`EVALUATE` of least squares in folds": f"EVALUATE (MINE MODEL {REGRESS} USING LINEAR)",
    "`EVALUATE` of neighbours in folds": f"EVALUATE (MINE MODEL {LEARN} USING NEAREST NEIGHBORS)",
    "`PREDICT` by trees in folds": f"PREDICT (MINE TREE {LEARN})",
    "`EVALUATE` of a stored tree": "EVALUATE FROM t {} USING tree",
    "`IMPORTANCE` of a stored tree": "EVALUATE FROM t {} USING tree WITH IMPORTANCE",
}


def partitioned_rows_sql(rows):
    more = "x0 + 2 * x1 + x2 * x3 AS v, 'c' || hash(x3) % 4 AS c, (row_number() OVER () - 1) // 50 AS shop"
    return f"SELECT *, {more} FROM ({generated.labelled_rows_sql(rows)}) ORDER BY x9"


def partitioned_rows(db, _data, text, rows=100_000):
    db.execute(f"CREATE TABLE t AS {partitioned_rows_sql(rows)}")
    db.execute(f"CREATE MODEL tree AS MINE TREE {LEARN.format('')}")
    return arrow_of(db, text.format("PARTITION BY shop")), arrow_of(db, text.format(""))


for name, text in reversed(PARTITIONED.items()):
    CONTESTS.add(f"{name}, 2,000 partitions of 50 rows", "No partitions", TARGET, text)(partitioned_rows)


@CONTESTS.add("Neural networks, 100 partitions of 50 rows", "No partitions", TARGET)
def partitioned_networks(db, data):
    return partitioned_rows(db, data, f"MINE MODEL {LEARN} USING NEURAL NETWORK", 5000)


@CONTESTS.add("`HIERARCHICAL` of 2,000 partitions of 8 rows", "k-means of the same", TARGET)
def partitioned_merges(db, _data):
    db.execute(
        f"CREATE TABLE t AS SELECT *, row_number() OVER () % 2000 AS shop FROM ({generated.labelled_rows_sql(16_000)})"
    )
    text = "MINE CLUSTERS OF x0, x1 FROM t PARTITION BY shop WITH K 3"
    return arrow_of(db, f"{text} USING HIERARCHICAL"), arrow_of(db, text)


@CONTESTS.add("Closed sequences where all groups share 25 steps", "Patterns of up to two elements", TARGET, "CLOSED")
@CONTESTS.add("Maximal sequences of the same", "Patterns of up to two elements", TARGET, "MAXIMAL")
def shared_path(db, _data, kind):
    db.execute("CREATE TABLE t AS SELECT i // 25 AS id, i % 25 AS step, i % 25 AS item FROM range(25000) r(i)")
    rest = "SEQUENCES FROM t GROUP BY id SEQUENCE BY step WITH SUPPORT 50%"
    return arrow_of(db, f"MINE {kind} {rest}"), arrow_of(db, f"MINE {rest} HAVING len(sequence) <= 2")


@CONTESTS.add("One basket with 100,000 frequent items", "The same items in baskets of ten", TARGET)
def long_basket(db, _data):
    db.execute("CREATE TABLE tens AS SELECT i // 10 AS basket, i % 100000 AS item FROM range(200000) r(i)")
    db.execute("CREATE TABLE one AS SELECT if(basket < 10000, 0, basket) AS basket, item FROM tens")
    text = "MINE ITEMSETS FROM {} GROUP BY basket WITH SUPPORT COUNT 2 HAVING len(items) <= 2"
    return agree(arrow_of(db, text.format("one")), arrow_of(db, text.format("tens")))


@CONTESTS.add("`FIND SUBSEQUENCES ... HAVING start > n LIMIT 5`", "No `HAVING`", TARGET)
def later_windows(db, _data):
    (walk,) = generated.random_walks(1, 2_000_000)
    db.register("steps", pa.table({"t": np.arange(len(walk)), "value": walk}))
    db.execute("CREATE SERIES walk FROM steps SEQUENCE BY t")
    text, query = "FIND SUBSEQUENCES FROM walk NEAR $q USING SCAN LIMIT 5", {"q": walk[1000:1128]}
    return agree(arrow_of(db, f"{text} HAVING start > 1900000", query), arrow_of(db, text, query))


@CONTESTS.add("`DURING` over 40,000 distinct dates", "The same condition in `WHERE`", TARGET)
def many_dates(db, _data):
    db.execute(
        f"CREATE TABLE t AS SELECT *, DATE '1920-01-01' + basket::INTEGER AS date FROM ({generated.till_lines_sql(400_000)})"
    )
    db.execute("CREATE CALENDAR weekdays AS isodow(date) < 6")
    text = "MINE ITEMSETS OF item FROM t GROUP BY basket WITH SUPPORT 0.1%"
    return agree(arrow_of(db, f"{text} DURING weekdays"), arrow_of(db, f"{text} WHERE isodow(date) < 6"))


@CONTESTS.add("`HAVING len(flatten(lhs)) <= 1` on sequential rules", "`len(lhs) <= 1`", TARGET)
def flattened(db, data):
    db.execute("LOAD SEQUENCES s FROM $path", {"path": data / "sequences/SIGN.txt"})
    text = "MINE RULES FROM s GROUP BY id SEQUENCE BY position WITH SUPPORT COUNT 40 HAVING len(rhs) <= 1 AND"
    return agree(arrow_of(db, f"{text} len(flatten(lhs)) <= 1"), arrow_of(db, f"{text} len(lhs) <= 1"))


@CONTESTS.add("Nearest neighbours with a column of 1,000 categories", "A numeric column", TARGET)
def many_categories(db, _data):
    rows = db.execute(generated.labelled_rows_sql(20_000)).arrow().select(["x0", "x1", "y"])
    store(db, "t", rows.append_column("code", pa.array(np.random.default_rng(0).integers(0, 1000, len(rows)))))
    text = "CREATE OR REPLACE MODEL m AS MINE MODEL PREDICTING y OF x0, x1, {} AS z FROM t USING NEAREST NEIGHBORS; PREDICT FROM t USING m"
    return agree(arrow_of(db, text.format("'c' || code")), arrow_of(db, text.format("code")))
