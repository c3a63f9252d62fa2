"""Guides to the statements that search for patterns."""

from mql.plan.guides.guide import FINISH, OPTIONS, PARTITIONS, SOURCE, Guide

_BASKETS = ("[OF columns]", *SOURCE, "[GROUP BY columns]")
_EVENTS = ("[OF columns]", *SOURCE, "GROUP BY columns", "SEQUENCE BY column")
_REST = (PARTITIONS, "[USING method]", OPTIONS, *FINISH)
_SEARCH = (
    *("NEAR list", "[WITHIN number]", "[OF columns]", "[FROM source]", *SOURCE[1:]),
    *("[GROUP BY columns]", "[SEQUENCE BY column]", *_REST),
)
_RULES = "lhs rhs count support confidence lift leverage conviction lhs_count rhs_count"

GUIDES = (
    Guide(
        "mine_itemsets",
        "sets of items that often share a basket",
        ["MINE [CLOSED | MAXIMAL] ITEMSETS", *_BASKETS, "[MEASURE expression]", *_REST],
        "MINE ITEMSETS FROM purchases GROUP BY transid WITH SUPPORT 70%;",
        "items count support",
        ["APRIORI", "HIERARCHY"],
    ),
    Guide(
        "mine_rules",
        "which items come with which others",
        ["MINE [NONREDUNDANT] RULES", *_BASKETS, "[MEASURE expression]", *_REST],
        "MINE RULES FROM purchases GROUP BY transid WITH SUPPORT 70% CONFIDENCE 70%;",
        _RULES,
        ["APRIORI", "HIERARCHY"],
    ),
    Guide(
        "mine_sequences",
        "what often happens in the same order",
        ["MINE [CLOSED | MAXIMAL] SEQUENCES", *_EVENTS, *_REST],
        "MINE SEQUENCES FROM orders GROUP BY customer SEQUENCE BY day LIMIT 9;",
        "sequence count support",
        ["HIERARCHY"],
    ),
    Guide(
        "mine_rules",
        "what tends to come next",
        ["MINE RULES", *_EVENTS, *_REST],
        "MINE RULES FROM orders GROUP BY customer SEQUENCE BY day\nWITH SUPPORT 75% MAXGAP INTERVAL 14 DAY;",
        _RULES,
        ["HIERARCHY"],
        "sequence_by",
    ),
    Guide(
        "find_baskets",
        "the baskets that hold an itemset",
        ["FIND BASKETS", "MATCHING list", *_BASKETS, *_REST],
        "FIND BASKETS MATCHING ['pen', 'ink'] FROM purchases GROUP BY transid;",
        methods=["HIERARCHY"],
    ),
    Guide(
        "find_baskets",
        "the groups that hold a sequence",
        ["FIND BASKETS", "MATCHING list", *_EVENTS, *_REST],
        "FIND BASKETS MATCHING [['printer'], ['ink']]\nFROM orders GROUP BY customer SEQUENCE BY day;",
        methods=["HIERARCHY"],
        decided_by="sequence_by",
    ),
    Guide(
        "find_confounders",
        "whether a third item explains a rule",
        ["FIND CONFOUNDERS", "FOR list => list", *_BASKETS, *_REST],
        "FIND CONFOUNDERS FOR ['ink'] => ['juice'] FROM purchases GROUP BY transid;",
        "item lift adjusted_lift p_value",
        ["HIERARCHY"],
    ),
    Guide(
        "mine_iceberg",
        "the few groups that pass a threshold",
        ["MINE ICEBERG expressions", *SOURCE, "GROUP BY columns", *_REST],
        "MINE ICEBERG custid, item, sum(qty) AS bought\nFROM purchases GROUP BY custid, item HAVING bought > 5;",
        methods=["APRIORI", "BUC", "PLAIN"],
    ),
    Guide(
        "find_sequences",
        "the series nearest to a given one",
        ["FIND SEQUENCES", *_SEARCH],
        "FIND SEQUENCES FROM visits GROUP BY shop SEQUENCE BY day\n"
        "NEAR (SELECT list(visitors ORDER BY day) FROM visits WHERE shop = 'north')\nWITH NORMALIZE LIMIT 3;",
        "distance points",
        ["INDEX", "SCAN"],
    ),
    Guide(
        "find_subsequences",
        "the places where series take a given shape",
        ["FIND [DISTINCT] SUBSEQUENCES", *_SEARCH],
        "FIND DISTINCT SUBSEQUENCES FROM visits GROUP BY shop SEQUENCE BY day\n"
        "NEAR [0, 0, 1, 0, 0] WITH NORMALIZE LIMIT 3;",
        "start start_at end_at distance points",
        ["INDEX", "SCAN"],
    ),
)
