"""Guides to the statements that bring data in, keep it and look at it."""

from mql.plan.guides.guide import OPTIONS, SOURCE, Guide


def _load(kind: str, summary: str, name: str, file: str) -> Guide:
    syntax = [f"LOAD [OR REPLACE] {kind} name", "FROM path", OPTIONS]
    example = f"LOAD {kind} {name} FROM '{{samples}}/{file}';\nSELECT * FROM {name};"
    return Guide(f"load_{kind.lower()}", summary, syntax, example)


GUIDES = (
    _load("TABLE", "text, xlsx, Parquet, JSON, ARFF or a database", "sales", "untidy.csv"),
    _load("BASKETS", "a file with a basket on each line", "pairs", "categories.csv"),
    _load("SEQUENCES", "a file in SPMF's format", "clicks", "clicks.txt"),
    _load("SERIES", "a file of time series, in UCR's or .ts format", "shapes", "shapes.txt"),
    _load("NETWORK", "a Bayesian network from a BIF file", "house", "burglary.bif"),
    Guide(
        "create_series",
        "keep time series for searching",
        ["CREATE [OR REPLACE] SERIES name", "[OF columns]", *SOURCE, "[GROUP BY columns]", "[SEQUENCE BY column]"],
        "CREATE SERIES traffic FROM visits GROUP BY shop SEQUENCE BY day;\nSELECT * FROM traffic;",
    ),
    Guide(
        "create_calendar",
        "name a set of dates, for DURING",
        ["CREATE [OR REPLACE] CALENDAR name", "AS condition"],
        "CREATE CALENDAR firsts AS day(date) = 1;\n"
        "MINE ITEMSETS FROM purchases DURING firsts GROUP BY transid LIMIT 3;",
    ),
    Guide("show_stored", "list the models, series or calendars", ["SHOW MODELS | SERIES | CALENDARS"], "SHOW MODELS;"),
    Guide(
        "drop_stored",
        "remove a model, series or calendar",
        ["DROP MODEL | SERIES | CALENDAR [IF EXISTS] name"],
        "DROP MODEL IF EXISTS unwanted;",
    ),
    Guide(
        "plot",
        "draw a query, or a model or table by its name",
        ["PLOT [BARS | LINES | SCATTER | HISTOGRAM | MATRIX | GRAPH | TREE OF] statement", "[TO path]"],
        "PLOT GRAPH OF MINE RULES FROM purchases GROUP BY transid WITH SUPPORT 0.7;",
    ),
    Guide(
        "explain",
        "a statement's steps; ANALYZE runs and times them",
        ["EXPLAIN [ANALYZE] statement"],
        "EXPLAIN ANALYZE MINE ITEMSETS FROM purchases GROUP BY transid\nUSING APRIORI WITH SUPPORT 70%;",
    ),
    Guide(
        "set_max_patterns",
        "bound the patterns that one statement keeps",
        ["SET MAX_PATTERNS TO number"],
        "SET max_patterns TO 20000000;",
    ),
    Guide("reset_max_patterns", "bring back the usual bound", ["RESET MAX_PATTERNS"], "RESET max_patterns;"),
    Guide(
        "set_escape_formulas",
        "mark formulas in CSV as text",
        ["SET ESCAPE_FORMULAS TO boolean"],
        "SET escape_formulas TO true;",
    ),
    Guide("reset_escape_formulas", "mark formulas again", ["RESET ESCAPE_FORMULAS"], "RESET escape_formulas;"),
    Guide(
        "set_spark", "connect to Spark, for FROM SPARK('table')", ["SET SPARK TO address"], "SET spark TO 'local[2]';"
    ),
    Guide("reset_spark", "disconnect from Spark", ["RESET SPARK"], "RESET spark;"),
)
