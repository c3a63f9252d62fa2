"""Statements as people first write them: they run, or their hint is the statement that was meant."""

import pytest

import mql
from mql import demo

BASKETS = "FROM purchases GROUP BY transid"
HISTORIES = "OF item FROM purchases GROUP BY custid"


@pytest.fixture
def shop(db):
    demo.load_demo(db)
    return db


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (f"FREQUENT ITEMSETS {BASKETS} WITH SUPPORT >= 50%", f"ITEMSETS {BASKETS} WITH SUPPORT 0.5"),
        (f"FREQUENT CLOSED ITEMSETS {BASKETS} WITH SUPPORT COUNT >= 2", f"CLOSED ITEMSETS {BASKETS} WITH SUPPORT 0.5"),
        (f"MAXIMAL FREQUENT ITEMSETS {BASKETS} WITH SUPPORT = 0.5", f"MAXIMAL ITEMSETS {BASKETS} WITH SUPPORT 0.5"),
        (f"ASSOCIATION RULES {BASKETS} WITH CONFIDENCE >= 0.8 LIMIT 2", f"RULES {BASKETS} WITH CONFIDENCE 0.8 LIMIT 2"),
        (
            f"SEQUENTIAL PATTERNS {HISTORIES} SEQUENCE BY date LIMIT 9",
            f"SEQUENCES {HISTORIES} SEQUENCE BY date LIMIT 9",
        ),
        ("DECISION TREE PREDICTING highrisk FROM insurance", "TREE PREDICTING highrisk FROM insurance"),
    ],
)
def test_accepted(shop, written, meant):
    assert shop.execute(f"MINE {written}").fetchall() == shop.execute(f"MINE {meant}").fetchall() != []


RULES, BOTH = f"MINE RULES {BASKETS}", f"MINE RULES {BASKETS} WITH SUPPORT 0.5 CONFIDENCE 80%"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (f"MINE TOP 3 RULES {BASKETS}", f"{RULES} LIMIT 3"),
        (f"mine rules top 3 -- the best\n{BASKETS}", f"{RULES} LIMIT 3"),
        (f"{RULES} TOP 3 BY leverage", f"{RULES} ORDER BY leverage DESC LIMIT 3"),
        (f"{RULES} WITH MIN_SUPPORT 0.5 MIN_CONFIDENCE 80", BOTH),
        (f"{RULES} WITH (minsup = 0.5, minconf = 80%)", BOTH),
        (f"{RULES} SUPPORT >= 0.5 AND CONFIDENCE >= 80%", BOTH),
        (f"{RULES} WITH MINIMUM SUPPORT 0.5 WITH CONFIDENCE THRESHOLD = 80%", BOTH),
        (f"{RULES} WHERE support >= 0.5 AND confidence >= 80%", BOTH),
        ("FIND ASSOCIATION RULES IN purchases BY transid WITH SUPPORT: 0.5, CONFIDENCE: 80%", BOTH),
        (f"{RULES} HAVING support >= 0.5 AND lift > 1", f"{RULES} WITH SUPPORT 0.5 HAVING lift > 1"),
        (
            f"{RULES} WITH SUPPORT > 0.5 AND LIFT > 1 HAVING count = 2 OR count = 3",
            f"{RULES} WITH SUPPORT 0.5 HAVING support > 0.5 AND lift > 1 AND (count = 2 OR count = 3)",
        ),
        (f"{RULES} WITH SUPPORT 0.5 LIFT > 1", f"{RULES} WITH SUPPORT 0.5 HAVING lift > 1"),
        (f"{RULES} WHERE lift > 1 OR 'ink' IN lhs LIMIT 3", f"{RULES} HAVING lift > 1 OR 'ink' IN lhs LIMIT 3"),
        (f"{RULES} WITH MIN_COUNT 2", f"{RULES} WITH SUPPORT COUNT 2"),
        (f"{RULES} USING FPGROWTH WITH SUPPORT 0.5", f"{RULES} WITH SUPPORT 0.5"),
        (
            f"{RULES} WITH support=0.5, metric='lift', min_threshold=1.2",
            f"{RULES} WITH SUPPORT 0.5 HAVING lift >= 1.2",
        ),
        (f"MINE TOP 3 RULES {BASKETS} BY leverage", f"{RULES} ORDER BY leverage DESC LIMIT 3"),
        (
            f"{RULES} WITH SUPPORT 0.5 SORT BY lift, p_value",
            f"{RULES} WITH SUPPORT 0.5 ORDER BY lift DESC, p_value",
        ),
        (f"{RULES} MEASURE qty WITH min_utility 5", f"{RULES} MEASURE qty HAVING value >= 5"),
        (f"{RULES} MEASURE qty WHERE value >= 5", f"{RULES} MEASURE qty HAVING value >= 5"),
        (
            "MINE TOP 3 RULES FROM (SELECT *, qty AS count FROM purchases) WHERE count > 1 GROUP BY transid",
            "MINE RULES FROM (SELECT *, qty AS count FROM purchases) WHERE count > 1 GROUP BY transid LIMIT 3",
        ),
        (
            "MINE TOP 3 RULES FROM purchases WHERE qty < (SELECT count(*) FROM purchases) GROUP BY transid",
            "MINE RULES FROM purchases WHERE qty < (SELECT count(*) FROM purchases) GROUP BY transid LIMIT 3",
        ),
        (
            "MINE RULES FROM purchases WHERE support >= 0.5 AND qty BETWEEN 1 AND 9 AND rhs = ['ink'] GROUP BY transid",
            "MINE RULES FROM purchases WHERE qty BETWEEN 1 AND 9 GROUP BY transid WITH SUPPORT 0.5 HAVING rhs = ['ink']",
        ),
        (
            f"MINE FREQUENT PATTERNS {BASKETS} USING APRIORI(min_support=0.5, max_len=2)",
            f"MINE ITEMSETS {BASKETS} USING APRIORI WITH SUPPORT 0.5 HAVING len(items) <= 2",
        ),
        (
            f"MINE SEQUENTIAL PATTERNS {HISTORIES} ORDER BY date WITH SUPPORT 0.5 MAX_GAP 3",
            f"MINE SEQUENCES {HISTORIES} SEQUENCE BY date WITH SUPPORT 0.5 MAXGAP 3",
        ),
        (
            "BUILD DECISION TREE ON insurance TO PREDICT highrisk WITH max_depth = 2",
            "MINE TREE FROM insurance PREDICTING highrisk WITH DEPTH 2",
        ),
        ("MINE 2 CLUSTERS OF age FROM insurance", "MINE CLUSTERS OF age FROM insurance WITH K 2"),
        (f"SELECT lhs FROM (MINE TOP 3 RULES {BASKETS}) r", f"SELECT lhs FROM ({RULES} LIMIT 3) r"),
        (f"CREATE MODEL m AS {RULES} WITH MINSUP 0.5", f"CREATE MODEL m AS {RULES} WITH SUPPORT 0.5"),
    ],
)
def test_corrected(shop, written, meant):
    with pytest.raises(mql.Error) as refusal:
        shop.execute(f"SELECT 1; {written}; SELECT 2")
    assert refusal.value.hint == f"write {meant}"
    shop.execute(meant)


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        (
            "MINE RULES FROM (SELECT *, 1 AS support FROM purchases) WHERE support > 0 AND qtty > 1 GROUP BY transid",
            "mean qty?",
        ),
        (f"MINE SEQUENCES {HISTORIES} SEQUENCE BY date WITH SUPPORT 0.5 MAXGAP >= 3", "MAXGAP and a number"),
        (f"{RULES} WHERE lift > 1 OR qty > 0", "WHERE filters the source's rows"),
        (f"{RULES} WHERE lift > qty", "WHERE filters the source's rows"),
        (f"MINE SEQUENTIAL RULES {HISTORIES} WITH SUPPORT 0.5", "SEQUENCE BY"),
        (f"{RULES} WITH SUPPORT 0.5 TOP 10 PERCENT", "the options here"),
        (f"MINE TOP 5 RULES {BASKETS} LIMIT 3", "expected"),
        (f"{RULES} WITH SUPPORT 0.5 HAVING consequents = ['ink']", "did you mean rhs?"),
        (f"SELECT jaccard FROM ({BOTH})", "add WITH MEASURES"),
        (f"WITH r AS ({BOTH}) SELECT phi FROM r", "add WITH MEASURES"),
        (f"SELECT r.delay FROM (MINE RULES {HISTORIES} SEQUENCE BY date LIMIT 3) r", "add WITH MEASURES"),
    ],
)
def test_no_correction_changes_the_question(shop, written, hint):
    with pytest.raises(mql.Error) as refusal:
        shop.execute(written)
    assert hint in refusal.value.hint


@pytest.mark.parametrize(
    "written",
    [
        "DROP TABLE purchase",
        "DELETE FROM purchase",
        "DROP MODEL risks",
        "DRIP TABLE purchases",
        "CREATE MODEL purchases AS MINE TREE PREDICTING highrisk FROM insurance",
        "CREATE TABLE purchases AS SELECT 1",
    ],
)
def test_no_hint_leads_to_a_loss(shop, written):
    shop.execute("CREATE OR REPLACE MODEL risk AS MINE TREE PREDICTING highrisk FROM insurance")
    shop.execute("CREATE TABLE purchases AS FROM purchases")
    with pytest.raises(mql.Error) as refusal:
        shop.execute(written)
    assert not any(words in refusal.value.hint.lower() for words in ("did you mean", "drop", "use or replace"))
