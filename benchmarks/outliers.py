"""How many rows MINE OUTLIERS flags in real tables, and how many planted outliers it finds beside Isolation Forest.

One row in a hundred is spoilt. A hit rate is the share of those that are among the 2% of rows with the highest scores.
"""

import numpy as np
import pyarrow as pa
from sklearn.ensemble import IsolationForest

import mql
from benchmarks.timing import header, row

KINDS = ("One gross cell", "A slip of units", "A broken correlation", "A small far cluster")
MOST_ROWS, TRIALS = 5000, 3


def plant(kind, x, random):
    """A copy of the table whose first rows are outliers, and their number."""
    x, count, spread = x.copy(), max(2, len(x) // 100), x.std(axis=0)
    rows, columns = np.arange(count), random.integers(x.shape[1], size=count)
    if kind == "One gross cell":
        x[rows, columns] = x.max(axis=0)[columns] + 5 * spread[columns]
    elif kind == "A slip of units":
        x[rows, [random.choice(np.flatnonzero(line)) for line in x[:count]]] *= 100
    elif kind == "A broken correlation":
        correlations = np.corrcoef(x.argsort(axis=0).argsort(axis=0).T) - np.eye(x.shape[1])
        one, other = np.unravel_index(np.abs(correlations).argmax(), correlations.shape)
        levels = random.uniform(0.85, 0.97, count)
        x[rows, one] = np.quantile(x[:, one], levels)
        x[rows, other] = np.quantile(x[:, other], 1 - levels if correlations[one, other] > 0 else levels)
    else:
        centre = np.median(x, axis=0) + 4 * spread * (random.permutation(x.shape[1]) % 2 == 0)
        x[rows] = centre + 0.05 * spread * random.normal(size=(count, x.shape[1]))
    return x, count


def hit_rates(db, kind, x, seed):
    random = np.random.default_rng(seed)
    x, count = plant(kind, random.permutation(x)[:MOST_ROWS], random)
    db.register("planted", pa.table({f"x{at}": column for at, column in enumerate(x.T)}))
    ours = db.execute("MINE OUTLIERS OF * FROM planted").arrow()["score"].to_numpy()
    theirs = -IsolationForest(random_state=seed).fit(x).score_samples(x)
    return [np.mean(scores[:count] > np.sort(scores)[-2 * count - 1]) for scores in (ours, theirs)]


def run(data):
    if data is None:
        print("This suite needs the folder of public data.")
        return
    header("Table", "Flagged", "By `MAD`", *KINDS)
    for path in sorted((data / "tables").iterdir()):
        with mql.connect() as db:
            options = {"letter.csv": "WITH HEADER true", "adult.test.gz": "WITH SKIP 1"}.get(path.name, "")
            db.execute(f"LOAD TABLE t FROM $path {options}", {"path": path})
            share = "SELECT avg(outlier::INT) FROM (MINE OUTLIERS FROM t {})"
            flagged = [db.execute(share.format(method)).fetchall()[0][0] for method in ("", "USING MAD")]
            frame = db.execute("FROM t").df().select_dtypes("number").drop(columns="PassengerId", errors="ignore")
            x = frame.loc[:, frame.nunique() > 2].dropna().to_numpy(float)
            rates = [np.mean([hit_rates(db, kind, x, seed) for seed in range(TRIALS)], axis=0) for kind in KINDS]
        row(
            path.name.removesuffix(".gz"), *(f"{one:.2%}" for one in flagged), *(f"{a:.0%} / {b:.0%}" for a, b in rates)
        )
