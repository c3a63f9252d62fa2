"""One tree beside LightGBM's, its growth with the rows, and its accuracy beside scikit-learn's."""

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.model_selection import KFold, cross_val_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import mql
from benchmarks.timing import best_of, header, row, statement

TREE = "MINE TREE PREDICTING y FROM t WITH DEPTH 10 PRUNE NONE"
LIGHTGBM = {"objective": "binary", "max_depth": 10, "num_leaves": 1024, "min_data_in_leaf": 1, "verbose": -1}
ADULT = "age workclass fnlwgt education years marital occupation relationship race sex gain loss hours country income"
# The file, how to load it, the target, and the identifiers, which MQL leaves out by itself.
PUBLIC = {
    "adult": ("adult.data.gz", f"WITH COLUMNS {ADULT.split()}", "income", []),
    "titanic": ("titanic.csv", "", "Survived", ["PassengerId", "Name", "Ticket"]),
    "housing": ("california_housing.csv.gz", "", "median_house_value", []),
    "letter": ("letter.csv", "WITH HEADER true", "Letter", []),
}


def run(data):
    speed()
    if data:
        print()
        accuracy(data)


def speed():
    header("Rows, depth 10", "Leaves", "MQL (s)", "LightGBM's leaves", "Its time (s)", "Ratio", "MQL's growth")
    times = []
    for size in (100_000, 1_000_000):
        values, targets = examples(size)
        with mql.connect() as db:
            db.register(
                "examples", pa.table({**{f"x{at}": column for at, column in enumerate(values.T)}, "y": targets})
            )
            db.execute("CREATE TABLE t AS FROM examples")
            seconds, leaves = statement(db, TREE)
        theirs, model = best_of(lambda x=values, y=targets: lightgbm.train(LIGHTGBM, lightgbm.Dataset(x, y), 1))
        times.append(seconds)
        row(
            size,
            len(leaves),
            seconds,
            model.dump_model()["tree_info"][0]["num_leaves"],
            theirs,
            theirs / seconds,
            seconds / times[0],
        )


def examples(size):
    random = np.random.default_rng(0)
    values = random.normal(size=(size, 10))
    return values, values[:, 0] + values[:, 1] * values[:, 2] + np.sin(2 * values[:, 3]) + random.normal(size=size) > 0


def accuracy(data):
    header("Five folds, by default", "Score", "MQL", "Its leaves", "scikit-learn", "Its leaves")
    for name, (file, options, target, identifiers) in PUBLIC.items():
        with mql.connect() as db:
            db.execute(f"LOAD TABLE t FROM $path {options}", {"path": data / "tables" / file})
            frame, text = db.execute("FROM t").df(), f"MINE TREE PREDICTING {target} FROM t"
            scores, leaves = db.execute(f"EVALUATE ({text}) WITH FOLDS 5").df(), len(db.execute(text))
        score, peer = ("r2", DecisionTreeRegressor) if "r2" in scores else ("accuracy", DecisionTreeClassifier)
        x, y = pd.get_dummies(frame.drop(columns=[target, *identifiers])).astype(float), frame[target].to_numpy()
        theirs = cross_val_score(peer(random_state=0), x, y, cv=KFold(5, shuffle=True, random_state=0)).mean()
        row(
            name,
            score,
            float(scores[score][0]),
            leaves,
            float(theirs),
            int(peer(random_state=0).fit(x, y).get_n_leaves()),
        )
