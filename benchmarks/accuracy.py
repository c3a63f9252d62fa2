"""The held-out score of each default model, beside LightGBM's and scikit-learn's defaults, on the same folds."""

import lightgbm
import numpy as np
import pandas as pd
from sklearn import ensemble, metrics

import mql
from benchmarks.timing import header, row
from benchmarks.trees import PUBLIC

TABLES = PUBLIC | {
    "bank": ("bank-full.csv.gz", "", "y", ["duration"]),
    "iris": ("iris.csv", "", "species", []),
    "penguins": ("penguins.csv", "", "species", []),
    "wine, as a value": ("winequality-red.csv", "", "VALUE quality", []),
    "wine, as classes": ("winequality-red.csv", "", "CLASS quality", []),
}
OURS = {"Boosting": "MINE MODEL", "Tree": "MINE TREE", "Linear": "MINE MODEL USING LINEAR"}
FOLDS = 5
# From so many rows, one fold is held out and not each in turn.
LARGE = 5000


def run(data):
    if not data:
        return
    header("Table", "Score", *OURS, "LightGBM", "scikit-learn's boosting")
    for name, (file, options, target, left_out) in TABLES.items():
        with mql.connect() as db:
            db.execute(f"LOAD TABLE t FROM $path {options}", {"path": data / "tables" / file})
            frame = db.execute("FROM t").df().drop(columns=left_out)
            folds = np.random.default_rng(0).permutation(len(frame)) % FOLDS
            held = [folds == fold for fold in range(1 if len(frame) >= LARGE else FOLDS)]
            found = [scores(db, frame, target, rows) for rows in held]
        row(name, found[0][0], *(f"{score:.3f}" for score in np.mean([own for _, own in found], axis=0)))


def scores(db, frame, target, held):
    db.register("known", frame[~held].reset_index(drop=True))
    db.register("held", frame[held].reset_index(drop=True))
    found = []
    for statement in OURS.values():
        db.execute(f"CREATE OR REPLACE MODEL m AS {statement} PREDICTING {target} FROM known")
        ours = db.execute("EVALUATE FROM held USING m").df()
        score = next(name for name in ("r2", "auc", "accuracy") if name in ours and ours[name].notna().all())
        found.append(float(ours[score][0]))
    x, y = frame.drop(columns=target.split()[-1]), frame[target.split()[-1]].to_numpy()
    x = x.apply(lambda one: one.astype(float if pd.api.types.is_numeric_dtype(one) else "category"))
    peers = lightgbm.LGBMClassifier(verbose=-1), ensemble.HistGradientBoostingClassifier(random_state=0)
    if score == "r2":
        peers = lightgbm.LGBMRegressor(verbose=-1), ensemble.HistGradientBoostingRegressor(random_state=0)
    for peer in peers:
        peer.fit(x[~held], y[~held])
        is_auc = score == "auc"
        found.append(
            metrics.roc_auc_score(y[held], peer.predict_proba(x[held])[:, 1])
            if is_auc
            else peer.score(x[held], y[held])
        )
    return score, found
