"""Guides to the statements that learn models and use them."""

from mql.plan.guides.guide import FINISH, OPTIONS, PARTITIONS, SOURCE, Guide

_ROWS = ("[OF columns]", *SOURCE, PARTITIONS)
_LABELLED = ("PREDICTING column", *_ROWS)
_LEAVES = "condition prediction count support confidence lhs_count"
_TREE = "MINE TREE PREDICTING highrisk FROM insurance"

GUIDES = (
    Guide(
        "mine_tree",
        "a decision tree for a class or a number",
        ["MINE TREE", *_LABELLED, OPTIONS, *FINISH],
        f"{_TREE};",
        _LEAVES,
    ),
    Guide(
        "mine_rules",
        "a short list of conditions that predict a column",
        ["MINE RULES", *_LABELLED, OPTIONS, *FINISH],
        "MINE RULES PREDICTING highrisk FROM insurance WITH SUPPORT 30% CONFIDENCE 1;",
        _LEAVES,
        decided_by="predicting",
    ),
    Guide(
        "mine_model",
        "naive Bayes, neighbours or a neural network",
        ["MINE MODEL", *_LABELLED, "USING method", OPTIONS, *FINISH],
        "MINE MODEL PREDICTING highrisk FROM insurance USING NAIVE BAYES;",
        methods=["NAIVE BAYES", "NEAREST NEIGHBORS", "NEURAL NETWORK"],
    ),
    Guide(
        "mine_features",
        "the columns that tell most about one",
        ["MINE FEATURES", *_LABELLED, OPTIONS, *FINISH],
        "MINE FEATURES PREDICTING salary FROM customers;",
        "feature score",
    ),
    Guide(
        "mine_outliers",
        "how far each row is from the usual",
        ["MINE OUTLIERS", *_ROWS, OPTIONS, *FINISH],
        "MINE OUTLIERS FROM customers ORDER BY score DESC LIMIT 3;",
        "score outlier",
    ),
    Guide(
        "mine_clusters",
        "groups of similar rows",
        ["MINE CLUSTERS", *_ROWS, "[USING method]", OPTIONS, *FINISH],
        "MINE CLUSTERS OF age, salary FROM customers WITH K 3;",
        "cluster count radius",
        ["KMEANS", "BIRCH", "HIERARCHICAL"],
    ),
    Guide(
        "mine_network",
        "a Bayesian network of what depends on what",
        ["MINE NETWORK", *_ROWS, "[GROUP BY columns]", OPTIONS, *FINISH],
        "MINE NETWORK FROM lawn;",
        "parent child strength",
    ),
    Guide(
        "create_model",
        "keep what a mining statement learns",
        ["CREATE [OR REPLACE] MODEL name", "AS statement"],
        "CREATE MODEL segments AS MINE CLUSTERS FROM customers;\nSELECT * FROM segments;",
    ),
    Guide(
        "predict",
        "apply a model to rows",
        ["PREDICT", *SOURCE, "USING model", "[OF columns]", "[GROUP BY columns]", OPTIONS, *FINISH],
        f"CREATE MODEL risk AS {_TREE};\nPREDICT FROM (SELECT 21 AS age, 'Truck' AS cartype) USING risk;",
        "prediction probability",
    ),
    Guide(
        "evaluate",
        "score a model on rows, or a (statement) in folds",
        [
            "EVALUATE [(statement)]",
            "[FROM source]",
            *SOURCE[1:],
            "[USING model]",
            "[GROUP BY columns]",
            OPTIONS,
            *FINISH,
        ],
        "EVALUATE (MINE TREE PREDICTING salary FROM customers) WITH FOLDS 5;",
    ),
    Guide(
        "infer",
        "ask a Bayesian network for probabilities",
        ["INFER variables", "[GIVEN evidence]", "[SETTING evidence]", "USING model", *FINISH],
        "CREATE MODEL garden AS MINE NETWORK FROM lawn;\nINFER rain GIVEN wet = 'yes' USING garden;",
        "variable value probability",
    ),
    Guide(
        "show_sql",
        "a tree or rule list as one portable expression",
        ["SHOW SQL FOR model"],
        f"CREATE MODEL portable AS {_TREE};\nSHOW SQL FOR portable;",
    ),
)
