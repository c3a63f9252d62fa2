"""Sequential patterns beside rusket, and the cost of partitions and of a large catalogue."""

import statistics
from functools import partial

import numpy as np
from rusket import _rusket

import mql
from benchmarks import generated
from benchmarks.timing import header, race, race_header, row, statement

PUBLIC = {"SIGN.txt": 73, "BMS2.txt.gz": 39, "LEVIATHAN.txt.gz": 59, "MSNBC.txt.gz": 636}


def run(data):
    with mql.connect() as db:
        db.register("lines", generated.till_lines(100_000))
        db.execute("CREATE TABLE till AS FROM lines")
        if data:
            counts = {name.partition(".")[0]: count for name, count in PUBLIC.items()}
            for table, name in zip(counts, PUBLIC, strict=True):
                db.execute(f"LOAD SEQUENCES {table} FROM $path", {"path": data / "sequences" / name})
        else:
            counts = {"clicks": 30}
            db.execute("CREATE TABLE clicks AS SELECT basket AS id, rowid AS position, item FROM till")
        race_header()
        ratios = [sequences(db, table, count) for table, count in counts.items()]
        print(f"\nSequences: geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}\n")
        shared_clauses(db)


def sequences(db, table, count):
    lists = [
        items for (items,) in db.execute(f"SELECT list(item ORDER BY position) FROM {table} GROUP BY id").fetchall()
    ]
    starts, items = np.cumsum([0, *map(len, lists)], dtype=np.uint64), np.concatenate(lists).astype(np.uint32)
    text = f"MINE SEQUENCES FROM {table} GROUP BY id SEQUENCE BY position WITH SUPPORT COUNT {count}"
    seconds, found = statement(db, text)
    peer = partial(_rusket.prefixspan_mine_py, starts, items, count, None)
    return race(f"Sequences: {table}, count {count}", seconds, len(found), {"rusket": lambda: len(peer()[0])})


def shared_clauses(db):
    db.execute(
        "CREATE TABLE catalogue AS SELECT range AS product, 'shelf ' || range // 20 AS shelf, "
        "'aisle ' || range // 1000 AS aisle FROM range(100000);"
        "CREATE TABLE products AS SELECT basket, (item * 97 + hash(basket) % 97) % 100000 AS item FROM till"
    )
    header("100,000 generated baskets", "Results", "Seconds")
    for name, clauses in {
        "Rules at 0.1%": "RULES FROM till WITH SUPPORT 0.1%",
        "Rules at 4%, in 1,000 partitions": "RULES FROM till PARTITION BY basket % 1000 WITH SUPPORT 4%",
        "Rules at 0.5%, with a catalogue of 100,000 products": "RULES FROM products USING HIERARCHY catalogue WITH SUPPORT 0.5%",
    }.items():
        seconds, found = statement(db, f"MINE {clauses} GROUP BY basket")
        row(name, len(found), seconds)
