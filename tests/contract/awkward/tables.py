"""Awkward tables. Each has a key g, a time s, an item i, numbers x and z, a class y, a partition p and a date d."""

PLAIN = """
SELECT n // 4 AS g, n % 4 AS s, ['a', 'b', 'c', 'd'][1 + n * n // 5 % 4] AS i, (n * 7 % 23 / 2)::DOUBLE AS x,
       n * n % 13 AS z, if(n * 7 % 23 > 9, 'yes', 'no') AS y, n // 12 AS p, DATE '2024-01-01' + (n % 5)::INT AS d
FROM range(24) r(n)
"""


def _each(change, roles="gsxzp"):
    changes = ", ".join(change.replace("#", role) + f" AS {role}" for role in roles)
    return f"SELECT * REPLACE ({changes}) FROM plain"


_ODD = "CASE (g * 4 + s) % 7 WHEN 0 THEN 'inf'::DOUBLE WHEN 1 THEN '-inf'::DOUBLE WHEN 2 THEN 'nan'::DOUBLE ELSE # END"

TABLES = {
    "plain": "FROM plain",
    "no rows": "FROM plain LIMIT 0",
    "one row": "FROM plain LIMIT 1",
    "all NULL": _each("if(false, #, NULL)", "gsixzypd"),
    "NULL values": _each("if(false, #, NULL)", "ixz"),
    "some NULL": _each("if(hash(g, s, '#') % 5 > 0, #, NULL)", "gsixzypd"),
    "constant": _each("first(#) OVER ()", "ixzy"),
    "one constant": _each("1.5::DOUBLE", "x"),
    "infinite values": _each(_ODD, "x"),
    "infinite keys": _each("['-inf'::DOUBLE, 0, 'inf'::DOUBLE, 'nan'::DOUBLE, 1, 2][# + 1]", "gsp"),
    "infinite dates": _each("CASE s WHEN 0 THEN '-infinity'::DATE WHEN 3 THEN 'infinity'::DATE ELSE d END", "d"),
    "huge doubles": "SELECT * REPLACE ((x - 6) * 2.5e307 AS x, (z - 6) * 1e300 AS z) FROM plain",
    "tiny doubles": _each("# * 1e-310", "xz"),
    "BIGINT": _each(
        "if(# < 1, -9223372036854775808 + #::BIGINT, 9223372036854775795 + #::BIGINT)::BIGINT",
    ),
    "UBIGINT": _each("18446744073709551600::UBIGINT + #::UBIGINT"),
    "HUGEINT": _each("(#::HUGEINT - 1) * 10000000000000000000000000000000000000 + 1"),
    "decimals": _each("(# / 4)::DECIMAL(30, 3)"),
}

LONG_TIMES = "a time has more than 18 digits"
_NOTHING = "there (are no (complete )?rows|is nothing) to learn from"
_NO_VALUES = "no row has a value in"
# In a text file, a column without values is text.
_NO_NUMBERS = "the source has no column that suits"
_LONG_SUMS = "a sum of MEASURE is too large to be exact"

# The errors that each table may cause. Any other, and any on another table, fails the test.
ERRORS = {
    "no rows": [_NOTHING, _NO_NUMBERS],
    "one row": ["1 row cannot make 2 folds"],
    "all NULL": [_NOTHING, _NO_VALUES, _NO_NUMBERS, "y has no value no"],
    "NULL values": [_NOTHING, _NO_VALUES],
    "huge doubles": ["too large for a neural network", "too large to measure distances with", "MEASURE is infinite"],
    "infinite values": ["MEASURE is infinite"],
    "BIGINT": [_LONG_SUMS],
    "UBIGINT": [_LONG_SUMS, LONG_TIMES],
    "HUGEINT": [_LONG_SUMS, LONG_TIMES, "Overflow in HUGEINT addition"],
}

# The same values in other types, for the columns that hold whole numbers and for x.
TYPES = {
    "HUGEINT": _each("#::HUGEINT", "gszp"),
    "UBIGINT": _each("#::UBIGINT", "gszp"),
    "TINYINT": _each("#::TINYINT", "gszp"),
    "DECIMAL(4, 1)": _each("#::DECIMAL(4, 1)", "gsxp"),
    "DECIMAL(38, 20)": _each("#::DECIMAL(38, 20)", "gsxp"),
    "FLOAT": _each("#::FLOAT", "gsxp"),
}

ROLES = "gsixzypd"
NAMES = {
    "marks": ['a"b', "a'b", "a.b", "a b", "a, $b", "a=b?", "{a}%s", "a\\b;--"],
    "keywords": ["group", "order", "from", "select", "null", "with", "end", "limit"],
    "results": ["count", "distance", "items", "score", "cluster", "prediction", "support", "points"],
    "more results": ["item", "start", "lhs", "radius", "probability", "condition", "confidence", "value"],
    "private": [f"__mql_{name}" for name in ("place", "rank", "rows", "key0", "part0", "result", "source0", "item")],
    "CJK": ["顧客", "時刻", "商品", "값", "かず", "種類", "地域", "日付"],
}
