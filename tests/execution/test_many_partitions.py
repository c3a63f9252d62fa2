"""In shards and on Spark, the number of passes does not grow with the number of small partitions."""

import pickle
from unittest import mock

import pytest

from mql.execution.disk import DiskDataset
from tests.support.scale import little_capacity, outcome

SHOPS = 40
# The last shop is too large to be taken whole.
LINES = f"""SELECT i // 3 AS basket, least(i // 24, {SHOPS}) AS shop, i % 3 AS step,
    'abcde'[1 + (hash(i) % 5)::INT] AS item FROM range({SHOPS * 24 + 600}) r(i)"""
RULES = "MINE RULES OF item MEASURE step FROM t GROUP BY basket PARTITION BY shop WITH SUPPORT 30%"


def test_small_partitions_share_their_passes_on_spark(db, twice):
    from mql.data.spark.blocks import BlockFrame

    twice(f"FROM ({LINES}) WHERE shop < {SHOPS}")
    expected = outcome(db, RULES.replace("FROM t", "FROM here"))
    with (
        little_capacity(50_000),
        mock.patch.object(BlockFrame, "summaries", autospec=True, side_effect=BlockFrame.summaries) as passes,
    ):
        assert outcome(db, RULES.replace("FROM t", "FROM there")) == expected
    assert len(expected[1]) > SHOPS
    assert passes.call_count < SHOPS / 2


@pytest.mark.parametrize(
    "statement",
    [
        f"{RULES} MEASURES COMPARE HAVING 'a' IN lhs",
        "MINE RULES OF item FROM t GROUP BY basket PARTITION BY shop HAVING leverage > 0.05",
        "MINE CLOSED SEQUENCES OF item FROM t GROUP BY basket SEQUENCE BY step PARTITION BY shop WITH SUPPORT 30%",
        "MINE RULES OF item FROM t GROUP BY basket SEQUENCE BY step PARTITION BY shop WITH SUPPORT 20% MAXGAP 1",
        "MINE DIFFERENCES OF item MEASURE step FROM t GROUP BY basket FOR basket % 2 = 0 PARTITION BY shop WITH SUPPORT 0.5",
        "FIND CONFOUNDERS OF item FROM t GROUP BY basket FOR ['a'] => ['b'] PARTITION BY shop",
        "EVALUATE FROM t USING m GROUP BY basket PARTITION BY shop",
    ],
)
def test_the_work_on_small_partitions_can_travel_to_spark(db, statement):
    """Shards on disk stand in for Spark, which takes far longer."""
    cloudpickle, fold = pytest.importorskip("pyspark.cloudpickle"), DiskDataset.fold

    def travelling(dataset, stage, *functions):
        return fold(dataset, stage, *pickle.loads(cloudpickle.dumps(functions)))

    db.execute(f"CREATE TABLE t AS {LINES}; CREATE MODEL m AS MINE RULES OF item FROM t GROUP BY basket LIMIT 5")
    expected = outcome(db, statement)
    with (
        little_capacity(50_000),
        mock.patch.object(DiskDataset, "fold", autospec=True, side_effect=travelling) as passes,
    ):
        assert outcome(db, statement) == expected
    assert len(expected[1]) > SHOPS
    assert 0 < passes.call_count < SHOPS / 2


@pytest.mark.filterwarnings("ignore::mql.DataWarning")
@pytest.mark.parametrize(
    "statement",
    [
        "MINE ITEMSETS OF item FROM t GROUP BY basket PARTITION BY shop WITH SUPPORT 30%",
        "MINE ITEMSETS OF [item, step::VARCHAR] FROM t PARTITION BY shop WITH SUPPORT 30%",
        "MINE ITEMSETS OF item, step FROM t PARTITION BY shop WITH SUPPORT 30%",
        "MINE SEQUENCES OF item FROM t GROUP BY basket SEQUENCE BY step PARTITION BY shop WITH SUPPORT 30%",
        "MINE PAIRS OF item FROM t GROUP BY basket PARTITION BY shop WITH SUPPORT 30%",
        "EVALUATE FROM t USING rules GROUP BY basket PARTITION BY shop",
        "MINE CLUSTERS OF step FROM t PARTITION BY shop WITH K 3",
        "MINE TREE PREDICTING item OF step FROM t PARTITION BY shop",
        "EVALUATE FROM t USING tree PARTITION BY shop",
    ],
)
def test_a_key_keeps_its_collation_in_shards(db, statement):
    shop = "['a', 'A', 'b', 'B'][shop % 4 + 1] COLLATE nocase"
    db.execute(f"CREATE TABLE t AS SELECT * REPLACE ({shop} AS shop) FROM ({LINES})")
    db.execute("CREATE MODEL rules AS MINE RULES OF item FROM t GROUP BY basket LIMIT 5")
    db.execute("CREATE MODEL tree AS MINE TREE PREDICTING item OF step FROM t")
    query = f"SELECT * REPLACE (lower(shop) AS shop) FROM ({statement})"
    expected = db.execute(query).fetchall()
    with little_capacity(20_000):
        assert db.execute(query).fetchall() == expected
    assert {row[0] for row in expected} == {"a", "b"}
