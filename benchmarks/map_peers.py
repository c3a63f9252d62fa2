"""What the map knows of particular statements. One that is named nowhere here runs as its example, beside a floor."""

import math
import re

import dbscan
import fast_hdbscan
import lightgbm
import numpy as np
import pandas as pd
import quickmp
import rusket
import stumpy
from rusket import _rusket
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

# On the large tables, the examples of these would find next to nothing, and so try no way out.
LARGE_STATEMENTS = {
    "MINE ITEMSETS": "MINE ITEMSETS FROM purchases GROUP BY transid WITH SUPPORT 0.00009",
    "MINE RULES": "MINE RULES FROM purchases GROUP BY transid WITH SUPPORT 0.00009 CONFIDENCE 0.5",
    "MINE DIFFERENCES": "MINE DIFFERENCES FOR custid % 2 = 0 FROM purchases GROUP BY transid WITH SUPPORT 0.00009",
    "MINE PAIRS": "MINE PAIRS FROM purchases GROUP BY transid AMONG SIZE WITH SUPPORT 0.2%",
    "MINE SEQUENCES": "MINE SEQUENCES FROM orders GROUP BY customer SEQUENCE BY day WITH SUPPORT 0.00009",
    "MINE RULES SEQUENCE BY": "MINE RULES FROM orders GROUP BY customer SEQUENCE BY day WITH SUPPORT 0.00009 MAXGAP INTERVAL 14 DAY",
    "MINE RULES PREDICTING": "MINE RULES PREDICTING highrisk FROM insurance WITH SUPPORT 1% CONFIDENCE 80%",
    "MINE OUTLIERS": "MINE OUTLIERS FROM customers",
    "FIND MOTIFS": "FIND MOTIFS FROM visits PARTITION BY shop SEQUENCE BY day WITH LENGTH 7 NORMALIZE LIMIT 3",
    "FIND DISCORDS": "FIND DISCORDS FROM visits PARTITION BY shop SEQUENCE BY day WITH LENGTH 7 NORMALIZE LIMIT 3",
    "PREDICT": "CREATE MODEL risk AS MINE TREE PREDICTING highrisk FROM insurance; PREDICT FROM insurance USING risk",
    "PLOT": "PLOT GRAPH OF MINE RULES FROM purchases GROUP BY transid WITH SUPPORT 0.001",
}

# The public tables have fewer baskets, and far fewer customers.
PUBLIC_STATEMENTS = {
    title: text.replace("0.00009", "0.002" if "orders" in text else "0.0002")
    for title, text in LARGE_STATEMENTS.items()
} | {"MINE RULES PREDICTING": "MINE RULES PREDICTING highrisk FROM insurance WITH SUPPORT 1% CONFIDENCE 60%"}

# Forms and methods that do other work than their statement's example, and so have cells of their own.
VARIANTS = {
    "DBSCAN": "MINE CLUSTERS OF age, salary FROM customers USING DBSCAN",
    "HDBSCAN": "MINE CLUSTERS OF age, salary FROM customers USING HDBSCAN",
    "NEAR EACH": "FIND SEQUENCES FROM visits GROUP BY shop SEQUENCE BY day "
    "NEAR EACH (SELECT shop, list(visitors ORDER BY day) FROM visits GROUP BY shop) WITH TOP 3",
    "Channels": "FIND SUBSEQUENCES OF visitors, sqrt(abs(visitors)) AS root FROM visits GROUP BY shop SEQUENCE BY day "
    "NEAR [[0, 1, 0], [0, 1, 0]] WITH NORMALIZE LIMIT 3",
    "Vectors": "MINE CLUSTERS OF [age, salary / 1000] AS place FROM customers WITH K 3",
}


def _support(text):
    number, percent = re.search(r"SUPPORT ([\d.]+)(%?)", text).groups()
    return float(number) / (100 if percent else 1)


def _itemsets(setting, text):
    lines = setting.tables["purchases"].select(["transid", "item"]).to_pandas()

    def mine():
        matrix = rusket.from_transactions(lines, "transid", "item")
        found = rusket.fpgrowth(matrix, min_support=_support(text))
        return rusket.association_rules(found, len(matrix), min_threshold=0.5) if "RULES" in text else found

    return mine


def _sequences(setting, text):
    """It knows no elements of several items, so its work is the lighter."""
    lines = setting.tables["orders"].to_pandas().sort_values(["customer", "day"], kind="stable")
    starts = np.flatnonzero(np.diff(lines["customer"], prepend=-1, append=-1)).astype(np.uint64)
    items, count = (
        lines["item"].factorize()[0].astype(np.uint32),
        math.ceil(_support(text) * (len(starts) - 1)) if "SUPPORT" in text else 2,
    )
    return lambda: _rusket.prefixspan_mine_py(starts, items, count, None)


def _drivers(setting):
    frame = setting.tables["insurance"].to_pandas()
    return pd.get_dummies(frame.drop(columns="highrisk")).to_numpy(float), frame["highrisk"].to_numpy()


def _tree(setting, _text):
    x, y = _drivers(setting)
    return lambda: lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(x, y), 1)


def _bayes(setting, _text):
    x, y = _drivers(setting)
    return lambda: GaussianNB().fit(x, y)


def _predicting(setting, _text):
    x, y = _drivers(setting)
    tree = DecisionTreeClassifier(max_depth=6).fit(x, y)
    return lambda: tree.predict_proba(x)


def _folds(setting, _text):
    frame = setting.tables["customers"].to_pandas()
    x, y = pd.get_dummies(frame[["age", "region"]]).to_numpy(float), frame["salary"].to_numpy(float)
    settings = {"objective": "regression", "verbose": -1}
    return lambda: lightgbm.cv(settings, lightgbm.Dataset(x, y), 1, nfold=5, stratified=False)


def _points(setting):
    points = setting.tables["customers"].select(["age", "salary"]).to_pandas().to_numpy(float)
    return np.ascontiguousarray((points - points.mean(axis=0)) / points.std(axis=0))


def _clusters(setting, _text):
    points = _points(setting)
    return lambda: KMeans(3, random_state=0).fit(points)


def _choice_of_k(setting, _text):
    """The usual loop, on a sample of 2,000 rows, and then one clustering of all."""
    points = _points(setting)
    some = np.random.default_rng(0).permutation(points)[:2000]

    def cluster():
        best = max(range(2, 21), key=lambda k: silhouette_score(some, KMeans(k, random_state=0).fit_predict(some)))
        return KMeans(best, random_state=0).fit(points)

    return cluster


def _dbscan(setting, text):
    """It is told the figures that MQL has to choose."""
    points, notes = _points(setting), " ".join(setting.db.execute(text).notes)
    radius, least = re.search(r"chose RADIUS (\S+)(?: MINPOINTS (\d+))?", notes).groups("5")
    return lambda: dbscan.DBSCAN(points, eps=float(radius), min_samples=int(least))


def _hdbscan(setting, _text):
    """MQL's default figures are far larger, and would take it many times as long."""
    points = _points(setting)
    return lambda: fast_hdbscan.HDBSCAN(min_cluster_size=10).fit(points)


def _subsequences(setting, _text):
    values = setting.tables["visits"]["visitors"].to_numpy().astype(float)
    return lambda: stumpy.match(np.array([0.0, 0, 1, 0, 0]), values, max_distance=np.inf, max_matches=3)


def _profiles(setting, text):
    """It gives only the profiles, and picks no windows."""
    visits = setting.tables["visits"].to_pandas().sort_values(["shop", "day"])
    series = visits["visitors"].to_numpy(float).reshape(visits["shop"].nunique() if "PARTITION BY" in text else 1, -1)

    def profiles():
        quickmp.initialize()
        found = quickmp.selfjoin_batch(series, 7, normalize="NORMALIZE" in text)
        quickmp.finalize()
        return found

    return profiles


def _select(setting, text):
    return lambda: setting.plain.sql(text.replace("MINE ICEBERG", "SELECT")).to_arrow_table()


def _read_csv(_setting, text):
    path = re.search(r"FROM '(.*?)'", text)[1]

    def read():
        frame = pd.read_csv(path, sep=";", skiprows=2, encoding="cp1252")
        prices = frame["Preis"].str.replace(r"[^\d,]", "", regex=True).str.replace(",", ".").astype(float)
        return frame.assign(Datum=pd.to_datetime(frame["Datum"], format="%d.%m.%Y"), Preis=prices)

    return read


# For a statement's title: the peer's name, and a function of the setting and the statement that gives the peer's job.
PEERS = {
    "MINE ITEMSETS": ("rusket", _itemsets),
    "MINE RULES": ("rusket", _itemsets),
    "MINE SEQUENCES": ("rusket", _sequences),
    "MINE RULES SEQUENCE BY": ("rusket's sequences", _sequences),
    "MINE TREE": ("LightGBM, one tree", _tree),
    "MINE MODEL": ("scikit-learn", _bayes),
    "PREDICT": ("scikit-learn", _predicting),
    "EVALUATE": ("LightGBM, one tree in each fold", _folds),
    "MINE CLUSTERS": ("scikit-learn", _clusters),
    "Vectors": ("scikit-learn", _clusters),
    "CREATE MODEL": ("scikit-learn, by silhouettes", _choice_of_k),
    "DBSCAN": ("dbscan", _dbscan),
    "HDBSCAN": ("fast_hdbscan", _hdbscan),
    "FIND SUBSEQUENCES": ("stumpy", _subsequences),
    "FIND MOTIFS": ("quickmp", _profiles),
    "FIND DISCORDS": ("quickmp", _profiles),
    "MINE ICEBERG": ("DuckDB's SELECT", _select),
    "LOAD TABLE": ("pandas, told the format", _read_csv),
}

# Why a cell is far behind, by a pattern for its statement, size, labels and interface.
REASONS = {
    "DBSCAN, .*, table to Arrow": "It chooses RADIUS and MINPOINTS from two hierarchies, and the peer is told them.",
    "LOAD MODEL, .*, table to Arrow": "A file is untrusted, so each part is checked before it is stored.",
    "COPY MODEL, .*, table to Arrow": "It finds the model in the catalog, and DuckDB turns each of its tables into JSON.",
    "LOAD (NETWORK|SERIES), .*, table to Arrow": "Storing an object takes many small queries of the catalog, and the floor stores nothing.",
    "CREATE CALENDAR, .*, table to Arrow": "It lists DuckDB's functions to find macros, and then stores an object.",
    "EVALUATE, small, .*, table to Arrow": "Ten small queries look at the columns, and then each fold grows and scores a tree.",
    "MINE RULES PREDICTING, .*, table to Arrow": "A beam search reads the rows again for each term of each rule.",
    "NEAR EACH, large, .*, table to Arrow": "The floor only sorts the rows, and this also compares 1,000 series with each other.",
    "MINE TREE, .*, table to Arrow": "It grows six trees to choose the pruning, and the peer one of 31 leaves.",
}
