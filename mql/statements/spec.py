"""The statements that serve every family."""

from functools import partial

from mql.binder.forms import FormDefaults, FormValues, Question, Roles
from mql.binder.options import FLAG, NAME, SAMPLE_OPTIONS, SHARE, Option, choice, whole
from mql.binder.spec import OPTIONS, PARTITIONS, RESULT_CLAUSES, SOURCE, VARIES, StatementSpec
from mql.data.types import DOUBLE, VARCHAR, Column
from mql.inputs.loading import BASKET_FILE_OPTIONS, SEQUENCE_OPTIONS, TABLE_OPTIONS, load_spec
from mql.statements import follow_ups

SQL_COLUMNS = (Column("sql", VARCHAR),)

_TREE = "MINE TREE PREDICTING highrisk FROM insurance"
_FOLDS = Option("FOLDS", whole(2, 1000), "the parts that are held out in turn", 5)
_THRESHOLD = Option("THRESHOLD", SHARE, "of two classes, the probability from which CLASS is predicted")
_RULES = "MINE RULES FROM purchases GROUP BY transid WITH SUPPORT 50%"


def _setting(name: str, takes: str, example: str, summary: str, reset_summary: str) -> tuple[StatementSpec, ...]:
    setting = partial(StatementSpec, operator=f"mql.statements.settings:set_{name}", needs_trust=True)
    return (
        setting(f"set_{name}", summary, [f"SET {name.upper()} TO {takes}"], f"SET {name} TO {example};"),
        setting(f"reset_{name}", reset_summary, [f"RESET {name.upper()}"], f"RESET {name};"),
    )


def _calendar_form(_: Roles) -> FormValues:
    return {"name": "weekends", "AS": "isodow(date) IN (6, 7)"}


SPECS = (
    StatementSpec(
        "create_model",
        "keep what a mining statement learns",
        ["CREATE [OR REPLACE] MODEL name", "AS statement"],
        "CREATE MODEL segments AS MINE CLUSTERS FROM customers;\nSELECT * FROM segments;",
        "mql.statements.models:create_model",
        follow_ups=follow_ups.CREATE_MODEL,
    ),
    StatementSpec(
        "predict",
        "apply a model to rows, or a (statement) to its own",
        [
            "PREDICT [(statement)]",
            "[FROM source]",
            *SOURCE[1:],
            "[USING model]",
            "[PREDICTING variable]",
            "[OF columns]",
            "[GROUP BY columns]",
            PARTITIONS,
            OPTIONS,
            *RESULT_CLAUSES,
        ],
        f"CREATE MODEL risk AS {_TREE};\nPREDICT FROM (SELECT 21 AS age, 'Truck' AS cartype) USING risk;",
        "mql.statements.models:predict",
        follow_ups=follow_ups.PREDICT,
        options=[
            Option("CLASS", NAME, "the class whose probability to give"),
            _THRESHOLD,
            Option("REASONS", whole(1), "the most features to list as each row's reasons"),
            _FOLDS,
            Option("TOP", whole(1), "the most items that rules suggest for each basket"),
            *SAMPLE_OPTIONS,
        ],
        columns=[Column("prediction", VARIES), Column("probability", DOUBLE)],
        more_examples=[
            f"CREATE MODEL why AS {_TREE};\nPREDICT FROM insurance USING why WITH CLASS true THRESHOLD 0.3 REASONS 2;",
            f"PREDICT ({_TREE}) WITH FOLDS 3;",
        ],
        remark="From a Spark table, a stored model is applied on Spark, and the rows stay there: "
        "keep them with CREATE TEMP TABLE or COPY ... TO SPARK('path'), or fetch some with LIMIT.",
    ),
    StatementSpec(
        "evaluate",
        "score a model on rows, or a (statement) in folds",
        [
            "EVALUATE [(statement)]",
            "[FROM source]",
            *SOURCE[1:],
            "[USING model]",
            "[PREDICTING variable]",
            "[OF columns]",
            "[GROUP BY columns]",
            PARTITIONS,
            OPTIONS,
            *RESULT_CLAUSES,
        ],
        "EVALUATE (MINE TREE PREDICTING salary FROM customers) WITH FOLDS 5;",
        "mql.statements.models:evaluate",
        follow_ups=follow_ups.EVALUATE,
        options=[
            _FOLDS,
            Option("CLASS", NAME, "the class that is looked for, which adds its precision, recall and f1"),
            _THRESHOLD,
            Option("CURVE", choice("GAINS", "ROC", "CALIBRATION"), "a curve for CLASS, in place of the scores"),
            Option("IMPORTANCE", FLAG, "the score that is lost when each column is shuffled"),
            Option("TOP", whole(1), "how many of the rules' suggestions may be tried for a hidden item"),
            *SAMPLE_OPTIONS,
        ],
        more_examples=[
            f"CREATE MODEL offers AS {_RULES};\nEVALUATE FROM purchases USING offers GROUP BY transid WITH TOP 1;",
            f"CREATE MODEL tried AS {_TREE};\nEVALUATE FROM insurance USING tried WITH CLASS true THRESHOLD 0.3;",
            f"EVALUATE ({_TREE}) WITH FOLDS 3 CLASS true CURVE GAINS;",
            f"EVALUATE ({_TREE}) WITH FOLDS 3 IMPORTANCE;",
        ],
    ),
    StatementSpec(
        "show_sql",
        "a model as one portable expression",
        ["SHOW SQL FOR model", OPTIONS],
        f"CREATE MODEL portable AS {_TREE};\nSHOW SQL FOR portable;",
        "mql.statements.models:show_sql",
        follow_ups=follow_ups.SHOW_SQL,
        options=[Option("CLASS", NAME, "the class whose probability to give, in place of the prediction")],
        columns=SQL_COLUMNS,
    ),
    StatementSpec(
        "copy_model",
        "write a model as JSON, or a network as BIF",
        ["COPY MODEL name", "TO path"],
        f"CREATE MODEL moving AS {_TREE};\nEXPLAIN COPY MODEL moving TO 'risk.json';",
        "mql.statements.model_files:copy_model",
        follow_ups=follow_ups.COPY_MODEL,
    ),
    StatementSpec(
        "load_model",
        "a model from the file that COPY MODEL wrote",
        ["LOAD [OR REPLACE] MODEL name", "FROM path"],
        "LOAD MODEL moved FROM '{samples}/risk.json';\nSELECT * FROM moved;",
        "mql.statements.model_files:load_model",
    ),
    load_spec(
        "TABLE",
        "text, xlsx, Parquet, JSON, ARFF or a database",
        ("sales", "untidy.csv"),
        "mql.statements.loading:load_table",
        TABLE_OPTIONS,
    ),
    load_spec(
        "BASKETS",
        "a file with a basket on each line",
        ("pairs", "categories.csv"),
        "mql.statements.loading:load_baskets",
        BASKET_FILE_OPTIONS,
    ),
    load_spec(
        "SEQUENCES",
        "a file in SPMF's format",
        ("clicks", "clicks.txt"),
        "mql.statements.loading:load_sequences",
        SEQUENCE_OPTIONS,
    ),
    StatementSpec(
        "create_calendar",
        "name a set of dates, for DURING",
        ["CREATE [OR REPLACE] CALENDAR name", "AS condition"],
        "CREATE CALENDAR firsts AS day(date) = 1;\n"
        "MINE ITEMSETS FROM purchases DURING firsts GROUP BY transid LIMIT 3;",
        "mql.statements.stored:create_calendar",
        form=FormDefaults("calendar", "Calendar", _calendar_form, ("OR REPLACE",), Question.KEEP),
    ),
    StatementSpec(
        "show_stored",
        "list the models, series or calendars",
        ["SHOW MODELS | SERIES | CALENDARS"],
        "SHOW MODELS;",
        "mql.statements.stored:Show",
        follow_ups=follow_ups.SHOW_STORED,
    ),
    StatementSpec(
        "drop_stored",
        "remove a model, series or calendar",
        ["DROP MODEL | SERIES | CALENDAR [IF EXISTS] name"],
        "DROP MODEL IF EXISTS unwanted;",
        "mql.statements.stored:drop",
        follow_ups=follow_ups.DROP_STORED,
    ),
    StatementSpec(
        "plot",
        "draw a query, or a model or table by its name",
        ["PLOT [BARS | LINES | SCATTER | HISTOGRAM | MATRIX | GRAPH | TREE OF] statement", "[TITLE text]", "[TO path]"],
        "PLOT GRAPH OF MINE RULES FROM purchases GROUP BY transid WITH SUPPORT 0.7;",
        "mql.statements.plot:Plot",
        follow_ups=follow_ups.PLOT,
    ),
    StatementSpec(
        "explain",
        "a statement's steps; ANALYZE runs and times them",
        ["EXPLAIN [ANALYZE] statement"],
        "EXPLAIN ANALYZE MINE ITEMSETS FROM purchases GROUP BY transid\nUSING APRIORI WITH SUPPORT 70%;",
        "mql.statements.explain:Explain",
        follow_ups=follow_ups.EXPLAIN,
    ),
    *_setting(
        "max_patterns",
        "number",
        "20000000",
        "bound the patterns that one statement keeps",
        "bring back the usual bound",
    ),
    *_setting("escape_formulas", "boolean", "true", "mark formulas in CSV as text", "mark formulas again"),
    *_setting("spark", "address", "'local[2]'", "connect to Spark, for FROM SPARK('table')", "disconnect from Spark"),
)
