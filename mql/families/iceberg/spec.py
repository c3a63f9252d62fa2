"""MINE ICEBERG."""

from mql.binder.options import SAMPLE_OPTIONS
from mql.binder.spec import OPTIONS, PARTITIONS, RESULT_CLAUSES, SOURCE, StatementSpec

SPECS = (
    StatementSpec(
        "mine_iceberg",
        "the few groups that pass a threshold",
        [
            "MINE ICEBERG expressions",
            *SOURCE,
            "GROUP BY columns",
            PARTITIONS,
            "[USING method]",
            OPTIONS,
            *RESULT_CLAUSES,
        ],
        "MINE ICEBERG custid, item, sum(qty) AS bought\nFROM purchases GROUP BY custid, item HAVING bought > 5;",
        "mql.families.iceberg.operator:MineIceberg",
        options=SAMPLE_OPTIONS,
        methods=["APRIORI", "BUC", "PLAIN"],
        more_examples=[
            f"MINE ICEBERG custid, item, count(*) AS n FROM purchases GROUP BY {keys} HAVING n > 1 USING {method};"
            for keys, method in [("custid, item", "APRIORI"), ("CUBE (custid, item)", "BUC"), ("custid, item", "PLAIN")]
        ],
    ),
)
