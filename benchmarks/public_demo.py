"""Public data under the names of the demo's tables and columns, so that the specs' examples run on it.

Unlike generated rows, these are skewed, full of ties and in no useful order.
"""

from functools import cache

import mql
from benchmarks.large_demo import small_tables


def _renamed(column, **names):
    """The examples speak of the demo's own labels."""
    cases = " ".join(f"WHEN '{theirs}' THEN '{ours}'" for ours, theirs in names.items())
    return f"CASE {column} {cases} ELSE {column} END"


_SHOPPING = {"ink": "whole milk", "juice": "other vegetables", "pen": "rolls/buns", "printer": "soda"}
_BOUGHT = _renamed("itemDescription", **_SHOPPING)
# For each table, its file and its query.
_QUERIES = {
    "purchases": (
        "baskets/Groceries_dataset.csv.gz",
        f"SELECT Member_number * 1000 + (Date - DATE '2014-01-01'), Member_number, Date, {_BOUGHT}, 1::BIGINT FROM $path",
    ),
    "categories": ("baskets/groceries_taxonomy.csv", f"SELECT {_renamed('item', **_SHOPPING)}, level2 FROM $path"),
    "insurance": ("tables/bank-full.csv.gz", "SELECT age, job, housing::VARCHAR IN ('yes', 'true') FROM $path"),
    "customers": ("tables/bank-full.csv.gz", "SELECT row_number() OVER (), age, balance, job FROM $path"),
    "orders": ("baskets/Groceries_dataset.csv.gz", f"SELECT Member_number, Date, {_BOUGHT} FROM $path"),
    "visits": ("series/stocks_2007_2016.csv", f"SELECT {_renamed('stock', north='IBM')}, Date, value FROM $path"),
    "lawn": (
        "networks/asia_sample.csv",
        "SELECT if(COLUMNS(['S', 'L', 'B', 'E', 'D'])::BOOLEAN, 'yes', 'no') FROM $path",
    ),
}


@cache
def tables(data):
    return {
        name: mql.query(query, {"path": data / file})
        .arrow()
        .rename_columns(small_tables()[name].column_names)
        .combine_chunks()
        for name, (file, query) in _QUERIES.items()
    }
