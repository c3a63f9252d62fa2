"""OF ... FILTER against a source whose dropped items are NULL already, and the note on a WHERE that empties baskets."""

import re

import pyarrow as pa
import pytest

import mql
from tests.support.scale import little_capacity

SALES = """CREATE OR REPLACE TABLE s AS
SELECT nullif(n // 3, 7) AS tid, n // 150 AS shop, n % 3 AS at_, 'i' || hash(n) % 5 AS item, (hash(n, 1) % 4)::INT AS qty
FROM range(300) r(n);
CREATE OR REPLACE TABLE l AS SELECT tid, list(item ORDER BY at_) AS goods, list(qty ORDER BY at_) AS paid
FROM s WHERE tid IS NOT NULL GROUP BY tid ORDER BY tid"""
KEPT = "if(item <> 'i0', item, NULL)"
KEPT_GOODS = f"[{KEPT} FOR item IN goods]"


@pytest.fixture
def shop(db):
    db.execute(SALES)
    return db


@pytest.mark.parametrize(
    ("filtered", "twin", "rest"),
    [
        ("item FILTER (WHERE item <> 'i0')", KEPT, "s GROUP BY tid MEASURE qty"),
        ("upper(item) FILTER (WHERE up <> 'I0') AS up", f"upper({KEPT})", "s GROUP BY tid"),
        ("item AS x FILTER (x NOT IN (SELECT 'i0'))", KEPT, "s GROUP BY tid SEQUENCE BY at_"),
        (
            "item FILTER (WHERE item <> 'i0') x, qty FILTER (WHERE qty > 1)",
            f"{KEPT} x, if(qty > 1, qty, NULL) qty",
            "s GROUP BY tid",
        ),
        ("item FILTER (WHERE item <> 'i0'), qty", f"{KEPT} AS item, qty", "s"),
        (
            "* EXCLUDE (tid, at_, shop) FILTER (WHERE qty > 1)",
            "if(qty > 1, item, NULL) item, if(qty > 1, qty, NULL) qty",
            "s",
        ),
        ("goods FILTER (WHERE item <> 'i0')", KEPT_GOODS, "l MEASURE paid"),
        ("goods FILTER (WHERE item IN (SELECT item FROM s WHERE item > 'i0'))", KEPT_GOODS, "l MEASURE paid"),
        ("goods FILTER (WHERE tid > 9)", "if(tid > 9, goods, NULL)", "l GROUP BY tid // 2 MEASURE paid"),
    ],
)
def test_a_dropped_item_is_as_good_as_null(shop, filtered, twin, rest):
    found, expected = (
        shop.execute(f"MINE RULES OF {of} FROM {rest} WITH SUPPORT 3%").fetchall() for of in (filtered, twin)
    )
    assert found == expected != []


@pytest.mark.parametrize(
    "statement",
    [
        "FIND BASKETS MATCHING ['i1'] OF {} FROM s GROUP BY tid",
        "FIND CONFOUNDERS FOR ['i1'] => ['i2'] OF {} FROM s GROUP BY tid",
        "MINE NETWORK OF {} FROM s GROUP BY tid",
    ],
)
def test_other_statements_over_baskets_take_a_filter(shop, statement):
    found, expected = (shop.execute(statement.format(of)) for of in ("item FILTER (WHERE item <> 'i0')", KEPT))
    assert found.fetchall() == expected.fetchall()


@pytest.mark.parametrize(
    ("filtered", "twin", "rest"),
    [
        ("item FILTER (WHERE qty > $least)", "if(qty > 0, item, NULL)", "FROM s GROUP BY tid"),
        ("goods FILTER (WHERE item <> 'i0' AND tid > $least)", f"if(tid > 0, {KEPT_GOODS}, NULL)", "FROM l"),
        (
            "* EXCLUDE (tid, at_, qty) FILTER (WHERE qty > $least)",
            "if(qty > 0, shop, NULL) shop, if(qty > 0, item, NULL) item",
            "FROM s",
        ),
    ],
)
def test_a_model_keeps_its_filter(shop, filtered, twin, rest):
    shop.execute(f"CREATE OR REPLACE MODEL m AS MINE RULES OF {filtered} {rest} WITH SUPPORT 3%", {"least": 0})
    shop.execute(f"CREATE OR REPLACE MODEL twin AS MINE RULES OF {twin} {rest} WITH SUPPORT 3%")
    for verb in ("PREDICT", "EVALUATE"):
        found, expected = (shop.execute(f"{verb} {rest} USING {name}").fetchall() for name in ("m", "twin"))
        assert found == expected != []


def test_a_statement_without_baskets_refuses_a_filter(shop):
    with pytest.raises(mql.Error, match="FILTER drops items"):
        shop.execute("MINE OUTLIERS OF qty FILTER (WHERE qty > 0) FROM s")


def emptied(result):
    return [note for note in result.notes if "FILTER" in note]


@pytest.mark.parametrize(
    ("where", "others", "more"),
    [
        ("item IN ('i1', 'i2')", "true", ""),
        ("qty BETWEEN 1 AND 2 AND (s.item = 'i1' OR item = 'i2')", "qty BETWEEN 1 AND 2", "PARTITION BY shop"),
        (
            "(item <> 'i1' AND qty > 1) AND EXISTS (FROM (SELECT 'i2' AS x) WHERE x <> s.item)",
            "qty > 1",
            "SEQUENCE BY at_",
        ),
    ],
)
def test_the_note_counts_emptied_baskets_and_its_clause_keeps_them(shop, where, others, more):
    statement = f"MINE RULES OF item FROM s WHERE {where} GROUP BY tid {more} WITH SUPPORT COUNT 1"
    ((total, left),) = shop.execute(
        f"SELECT count(DISTINCT tid), count(DISTINCT tid) FILTER ({where}) FROM s WHERE {others}"
    ).fetchall()
    (note,) = emptied(shop.execute(statement))
    assert f"emptied {total - left} of {total} " in note
    with little_capacity(2_000):
        assert emptied(shop.execute(statement)) == [note]
    (sampled,) = emptied(shop.execute(f"{statement} SAMPLE 50%"))
    assert sampled.replace(" before SAMPLE", "") == note

    of, rest = re.search("write (.*) (?:in its place|and keep only (.*))", note).groups("")
    mended = shop.execute(f"MINE RULES {of} FROM s {rest} GROUP BY tid {more} WITH SUPPORT COUNT 1")
    assert (mended.steps[0].rows, emptied(mended)) == (total, [])


@pytest.mark.parametrize("where", ["qty > 2", "item <> 'none'", "tid IN (SELECT tid FROM s WHERE item = 'i1')"])
def test_there_is_no_note_unless_a_condition_on_items_empties_a_basket(shop, where):
    assert not emptied(shop.execute(f"MINE ITEMSETS FROM s WHERE {where} GROUP BY tid WITH SUPPORT 5%"))


def test_filter_and_its_note_on_spark(shop, twice):
    twice("FROM s")
    statement = "MINE RULES OF item FILTER (WHERE qty > 0) FROM {} WHERE item > 'i1' GROUP BY tid WITH SUPPORT 3%"
    with little_capacity(8_000):
        here, there = (shop.execute(statement.format(name)) for name in ("here", "there"))
    assert here.fetchall() == there.fetchall() != []
    assert emptied(here) == emptied(there) != []


def test_the_count_takes_in_days_on_which_every_basket_is_emptied(db):
    db.execute("CREATE OR REPLACE CALENDAR early AS day(date) < 3")
    rows = "(VALUES (1, 'tea', '2025-01-01'), (2, 'bag', '2025-01-02'), (3, 'bag', '2025-01-03'), (4, 'sum', '')) v(tid, item, day)"
    (note,) = emptied(
        db.execute(f"MINE ITEMSETS FROM {rows} WHERE item = 'tea' DURING early ON day::DATE GROUP BY tid LIMIT 1")
    )
    assert "1 of 2 baskets" in note


def test_rows_that_come_only_once_are_mined_without_the_count():
    once = pa.table({"tid": [1, 2], "item": ["tea", "bag"]}).to_reader()
    result = mql.query("MINE ITEMSETS FROM once WHERE item = 'tea' GROUP BY tid LIMIT 1", once=once)
    assert (result.fetchall(), emptied(result)) == ([(["tea"], 1, 1.0)], [])


def test_counting_does_not_fail_on_rows_that_where_kept_out(db):
    rows = "(VALUES ('1', 'tea'), ('2', 'bag'), ('total', 'sum')) v(tid, item)"
    (note,) = emptied(db.execute(f"MINE ITEMSETS FROM {rows} WHERE item = 'tea' GROUP BY tid::INT LIMIT 1"))
    assert "1 of 2 baskets" in note
