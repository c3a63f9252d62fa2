"""Statements on a Parquet file of ten times memory_limit. Each must run within it, or be refused with a way out."""

import tempfile

import mql
from benchmarks import generated
from benchmarks.limits import under_caps
from benchmarks.timing import header, is_chosen, row

LIMIT, SECONDS = "40MB", 600
_NOISE = generated.uniform("i", "j")
# Each takes 400 MB in memory.
SOURCES = {
    "till": f"SELECT basket, step, item::BIGINT AS item FROM ({generated.till_lines_sql(16_700_000)})",
    "wide": generated.labelled_rows_sql(5_000_000),
    "series": f"SELECT i // 1000 AS id, i AS t, sin(i / 9) + {generated.uniform('i')} AS a, {generated.uniform('i', '1')} AS b FROM range(12500000) r(i)",
    "vectors": f"SELECT [(i >> j % 3 & 1) + {_NOISE} FOR j IN range(64)] AS v, i % 2 = 0 AS y FROM range(780000) r(i)",
}
ROW_GROUPS = {"wide": 20_480, "vectors": 4_096}
TILL, SERIES = "FROM 'till.parquet' GROUP BY basket", "FROM 'series.parquet' GROUP BY id SEQUENCE BY t"
WIDE, VECTORS = "FROM 'wide.parquet'", "FROM 'vectors.parquet'"
STORED = f"CREATE MODEL m AS MINE MODEL PREDICTING y FROM ({WIDE} LIMIT 20000) WITH TREES 10"
QUERIES = "(SELECT i, [sin(i + j / 9) FOR j IN range(32)] FROM range(20) r(i))"
FEW = "WITH SAMPLE COUNT 10000"
# A statement has {} where the way out of its refusal goes, if it has one.
STATEMENTS = {
    "Itemsets by value": (f"MINE ITEMSETS OF item {TILL} MEASURE step ORDER BY value DESC LIMIT 20", ""),
    "Productive rules": (f"MINE PRODUCTIVE RULES OF item {TILL} WITH SUPPORT 0.1%", ""),
    "Rules by leverage": (f"MINE RULES OF item {TILL} ORDER BY leverage DESC LIMIT 20", ""),
    "Differences": (f"MINE DIFFERENCES FOR basket % 2 = 0 OF item {TILL} WITH SUPPORT 0.1%", ""),
    "Pairs": (f"MINE PAIRS OF item {TILL} AMONG SIZE WITH SUPPORT 0.3%", ""),
    "Confounders": (f"FIND CONFOUNDERS FOR [1] => [2] OF item {TILL} AMONG SIZE, basket % 7", ""),
    "Sequential rules with `delay`": (f"MINE RULES OF item {TILL} SEQUENCE BY step WITH SUPPORT 0.3% MAXGAP 2 MEASURES", ""),
    "Boosting, 10 rounds": (f"MINE MODEL PREDICTING y {WIDE} WITH TREES 10", ""),
    "Linear model": (f"MINE MODEL PREDICTING y {WIDE} USING LINEAR", ""),
    "Outliers": (f"MINE OUTLIERS {WIDE} {{}}", FEW),
    "`CURVE GAINS`": (f"{STORED}; EVALUATE {WIDE} USING m WITH CLASS true CURVE GAINS", ""),
    "`CURVE ROC`": (f"{STORED}; EVALUATE {WIDE} USING m WITH CLASS true CURVE ROC", ""),
    "`CURVE CALIBRATION`": (f"{STORED}; EVALUATE {WIDE} USING m WITH CLASS true CURVE CALIBRATION", ""),
    "`IMPORTANCE`": (f"{STORED}; EVALUATE {WIDE} USING m WITH IMPORTANCE", ""),
    "`REASONS`, into `COPY`": (f"{STORED}; COPY (SELECT reasons FROM (PREDICT {WIDE} USING m WITH REASONS 2)) TO 'out.parquet'", ""),
    "`PREDICT` in folds": (f"PREDICT (MINE MODEL PREDICTING y {WIDE} USING LINEAR {{}}) WITH FOLDS 3", FEW),
    "Motifs": ("FIND MOTIFS OF a FROM 'series.parquet' {} GROUP BY id SEQUENCE BY t WITH LENGTH 50 LIMIT 3", "WHERE id < 20"),
    "Discords": ("FIND DISCORDS OF a FROM 'series.parquet' {} GROUP BY id SEQUENCE BY t WITH LENGTH 50 LIMIT 3", "WHERE id < 20"),
    "`NEAR EACH`": (f"FIND SUBSEQUENCES OF a {SERIES} NEAR EACH {QUERIES} WITH TOP 3", ""),
    "Channels": (f"FIND SUBSEQUENCES OF a, b {SERIES} NEAR [range(20), range(20)] WITH NORMALIZE LIMIT 3", ""),
    "DBSCAN": (f"MINE CLUSTERS OF x0, x1, x2 {WIDE} USING DBSCAN {{}}", FEW),
    "HDBSCAN": (f"MINE CLUSTERS OF x0, x1, x2 {WIDE} USING HDBSCAN {{}}", FEW),
    "k-means of vectors": (f"MINE CLUSTERS OF v {VECTORS} WITH K 8", ""),
    "Neighbours of vectors": (f"MINE MODEL PREDICTING y OF v {VECTORS} USING NEAREST NEIGHBORS {{}}", FEW),
}  # fmt: skip


def run(_data):
    header("Statement", "Outcome", "Seconds", "Peak MB", "Way out", "Its outcome", "Peak MB")
    with tempfile.TemporaryDirectory() as folder:
        for name, query in SOURCES.items():
            # Each of DuckDB's threads holds a whole row group, so those must be small beside the limit.
            group = ROW_GROUPS.get(name, 122_880)
            mql.query(f"COPY ({query}) TO $path (ROW_GROUP_SIZE {group})", {"path": f"{folder}/{name}.parquet"})

        def attempt(text):
            return under_caps(f"SET memory_limit = '{LIMIT}'; {text}", folder, SECONDS)

        for name, (text, way_out) in STATEMENTS.items():
            if is_chosen(name):
                outcome, _, peak = attempt(text.format(way_out)) if way_out else ("", "", "")
                row(name, *attempt(text.format("")), way_out and f"`{way_out}`", outcome, peak)
