"""Itemsets and rules beside rusket, pyfim and mlxtend."""

import statistics

import fim
import numpy as np
import pandas as pd
import rusket
from mlxtend import frequent_patterns
from rusket import _rusket

import mql
from benchmarks import generated
from benchmarks.timing import race, race_header, statement

ITEM_TYPES = ("INTEGER", "BIGINT", "VARCHAR")
PUBLIC = {
    "chess.dat": 1598,
    "mushroom.dat": 407,
    "connect.dat.gz": 54046,
    "retail.dat.gz": 9,
    "T10I4D100K.dat.gz": 10,
    "BMS-WebView-2.dat.gz": 16,
}


def run(data):
    with mql.connect() as db:
        if data:
            counts = {name.partition(".")[0]: count for name, count in PUBLIC.items()}
            for table, name in zip(counts, PUBLIC, strict=True):
                db.execute(f'LOAD BASKETS "{table}" FROM $path', {"path": data / "baskets" / name})
            dense, sparse = "chess", "T10I4D100K"
            till = {"path": data / "baskets/online_retail.csv.gz"}
            db.execute("CREATE TABLE till AS SELECT InvoiceNo AS basket, StockCode AS item FROM $path", till)
        else:
            counts, dense, sparse = {"dense": 1700, "sparse": 30}, "dense", "sparse"
            for table, lines in ((dense, generated.dense_lines(5000)), (sparse, generated.till_lines(100_000))):
                db.register("lines", lines)
                db.execute(f"CREATE TABLE {table} AS SELECT list(DISTINCT item) AS items FROM lines GROUP BY basket")
            db.execute("CREATE TABLE till AS SELECT basket, 'item ' || item AS item FROM lines WHERE basket < 25000")

        race_header()
        ratios = {kind: [itemsets(db, table, count, kind) for table, count in counts.items()] for kind in ITEM_TYPES}
        closed_itemsets(db, dense, counts[dense])
        rules(db, sparse, counts[sparse])
        till_to_rules(db)
        print()
        for kind, own in ratios.items():
            print(f"Itemsets of {kind}: geometric mean {statistics.geometric_mean(own):.2f}, lowest {min(own):.2f}")


def baskets_of(db, table):
    return [sorted(set(items)) for (items,) in db.execute(f'SELECT items FROM "{table}"').fetchall()]


def itemsets(db, table, count, kind):
    """The peers work on codes, and give codes, whatever the type of the items."""
    db.execute(f'CREATE OR REPLACE TABLE typed AS SELECT items::{kind}[] AS items FROM "{table}"')
    baskets = baskets_of(db, table)
    starts = np.cumsum([0, *map(len, baskets)], dtype=np.int32)
    names, codes = np.unique(np.concatenate(baskets), return_inverse=True)
    codes = codes.astype(np.int32)
    # pyfim leaves out the itemsets that are in every basket.
    omitted = 2 ** int((np.bincount(codes) == len(baskets)).sum()) - 1
    seconds, found = statement(db, f"MINE ITEMSETS FROM typed WITH SUPPORT COUNT {count}")
    peers = {
        "rusket": lambda: len(_rusket.fpgrowth_from_csr(starts, codes, len(names), count, None)[0]),
        "pyfim": lambda: len(fim.fpgrowth(baskets, supp=-count)) + omitted,
    }
    peers = peers if kind == ITEM_TYPES[0] else {"rusket": peers["rusket"]}
    return race(f"Itemsets of {kind}: {table}, count {count}", seconds, len(found), peers)


def closed_itemsets(db, table, count):
    baskets = baskets_of(db, table)
    seconds, found = statement(db, f'MINE CLOSED ITEMSETS FROM "{table}" WITH SUPPORT COUNT {count}')
    peers = {"pyfim": lambda: len(fim.fpgrowth(baskets, target="c", supp=-count))}
    race(f"Closed itemsets: {table}, count {count}", seconds, len(found), peers)


def rules(db, table, count):
    baskets = baskets_of(db, table)
    text = f'MINE RULES FROM "{table}" WITH SUPPORT COUNT {count} CONFIDENCE 0.5 HAVING len(rhs) = 1'
    seconds, found = statement(db, text)
    peers = {"pyfim": lambda: len(fim.fpgrowth(baskets, target="r", mode="o", zmin=2, supp=-count, conf=50))}
    race(f"Rules: {table}, count {count}", seconds, len(found), peers)


def till_to_rules(db, support=0.00501, confidence=0.50001):
    lines = db.execute("FROM till").df()

    def with_rusket():
        matrix = rusket.from_transactions(lines, "basket", "item")
        found = rusket.fpgrowth(matrix, min_support=support)
        return len(rusket.association_rules(found, len(matrix), min_threshold=confidence))

    def with_mlxtend():
        (rows, baskets), (columns, items) = pd.factorize(lines["basket"]), pd.factorize(lines["item"])
        matrix = np.zeros((len(baskets), len(items)), bool)
        matrix[rows, columns] = True
        found = frequent_patterns.fpgrowth(pd.DataFrame(matrix), min_support=support)
        return len(frequent_patterns.association_rules(found, len(matrix), min_threshold=confidence))

    text = f"MINE RULES FROM till GROUP BY basket WITH SUPPORT {support} CONFIDENCE {confidence}"
    seconds, found = statement(db, text)
    race("Till rows to rules", seconds, len(found), {"rusket": with_rusket, "mlxtend": with_mlxtend})
