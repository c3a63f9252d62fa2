"""Two ways to ask the same thing. Each relation runs both, and compares what they give."""

import re

import mql
from mql.data.query import quoted
from tests.contract.awkward.tables import LONG_TIMES, NAMES, ROLES, TYPES
from tests.support.comparing import assert_same_in_any_order, comparable
from tests.support.scale import little_capacity

_INTERNAL = re.compile(r"__mql_|\bCAST\(|LINE \d|INTERNAL|Arrow|numpy|\bSELECT\b.*\bFROM\b")


class Trial:
    """A database whose table `t` is under test, and patterns for the errors which that table may cause."""

    def __init__(self, db, expected):
        self.execute, self.expected = db.execute, expected

    def allowing(self, *patterns):
        return Trial(self, [*self.expected, *patterns])


def run(db, template, source="t", clauses="", names=ROLES, plain="plain"):
    """The statement's result, or an expected error. Neither may speak of what the user did not write."""
    columns = dict(zip(ROLES, names if names == ROLES else map(quoted, names), strict=True))
    rows = f"FROM {source} {clauses.format(**columns)}"
    text = template.format(rows=rows, whole=f"FROM {source}", plain=f"FROM {plain}", **columns)
    try:
        outcome = db.execute(text)
        said = " ".join(outcome.notes + outcome.columns)
    except mql.Error as error:
        assert any(re.search(pattern, error.message) for pattern in db.expected), f"{error.message} <- {text}"
        outcome, said = error, error.message + (error.hint if "__mql_" in error.hint else "")
    assert names == NAMES["private"] or not _INTERNAL.search(said), said
    return outcome


def agree(first, second, text=True):
    """Both give the same rows, or both fail, each in a way that `run` expected."""
    if isinstance(first, mql.Error) or isinstance(second, mql.Error):
        assert type(first) is type(second), " against ".join(getattr(o, "message", "rows") for o in (first, second))
    else:
        assert_same_in_any_order(*(o if isinstance(o, list) else comparable(o, text) for o in (first, second)))


def is_query(template):
    """Whether the rows under test go straight into the result, so that a clause on them shows there."""
    return "{rows}" in template.rpartition(";")[2] and not template.startswith("EVALUATE (")


def filtered(db, template):
    subquery = "(FROM t WHERE i <> 'c' AND day(d) < 5)"
    template = template.replace("{whole}", "FROM t")
    agree(run(db, template, clauses="WHERE i <> 'c' DURING early"), run(db, template, subquery))


def joined(db, template):
    join = "(SELECT g, s, i, x FROM t) a JOIN (SELECT g, s, z, y, p, d FROM t) b USING (g, s)"
    db.execute(f"CREATE OR REPLACE TABLE u AS FROM {join}")
    agree(run(db, template, join), run(db, template, "u"))


def in_a_file(db, template):
    # Parquet has no whole numbers of 39 digits, and COPY says so.
    file = "'t.csv'" if len(template) % 2 or _type_of_x(db, "t").id == "hugeint" else "'t.parquet'"
    db.execute(f"COPY t TO {file}; CREATE OR REPLACE TABLE u AS FROM {file}")
    if _type_of_x(db, "u").is_text:  # CSV gave no values, or too many digits.
        db = db.allowing("VARCHAR|is text|MEASURE takes one number")
    agree(run(db, template, file), run(db, template, "u"))


def _type_of_x(db, table):
    return dict(db.execute(f"FROM {table} LIMIT 0").rows.columns)["x"]


def partitioned(db, template):
    if "CREATE OR REPLACE SERIES" in template:
        return  # It has no PARTITION BY.
    whole = run(db.allowing("a model cannot have partitions"), template, clauses="PARTITION BY p::VARCHAR AS part")
    if isinstance(whole, mql.Error) or not is_query(template) or "APRIORI" in template:
        return  # The ranges of a wide source are cut once for all partitions.
    text = "PREDICTING" not in template  # A condition may list a category that only another partition has.
    places = [key for key, *_ in whole.fetchall()]
    for (key,) in db.execute("SELECT DISTINCT p::VARCHAR FROM t").fetchall():
        alone = run(db, template, clauses=f"WHERE p::VARCHAR = '{key}'" if key else "WHERE p IS NULL")
        # A partition that is too small to mine, or has nothing to evaluate, is passed over.
        if not isinstance(alone, mql.Error) and (key in places or "EVALUATE" not in template):
            agree([row[1:] for at, row in zip(places, comparable(whole, text), strict=True) if at == key], alone, text)


def finished(db, template):
    whole = run(db, template)
    if isinstance(whole, mql.Error) or not is_query(template) or "HAVING" in template:
        return
    last = quoted(whole.columns[-1])
    condition, ending = f"{last} IS NOT NULL AND hash({last}) % 3 > 0", "ORDER BY ALL DESC LIMIT 3 OFFSET 1"
    before, _, query = template.rpartition(";")
    outer = run(db, f"{before}; FROM ({query}) WHERE {condition} {ending}")
    agree(run(db, f"{template} HAVING {condition} {ending}"), outer)


def sampled(db, template):
    if is_query(template):
        before, _, query = template.rpartition(";")
        query = query.replace(" WITH ", " WITH SAMPLE 60% ") if " WITH " in query else f"{query} WITH SAMPLE 60%"
        agree(run(db, f"{before};{query}"), run(db, f"{before};{query}", "(FROM t)"))


def in_shards(db, template):
    with little_capacity(300):
        sharded = run(db.allowing("memory"), template)
    if not (isinstance(sharded, mql.Error) and "memory" in sharded.message):
        agree(sharded, run(db, template))


def plotted(db, template):
    before, _, query = template.rpartition(";")
    outcome = run(db, f"{before}; PLOT {query}")
    if not isinstance(outcome, mql.Error):
        assert "__mql_" not in outcome.plot.text() + outcome.plot.svg()


def renamed(db, template, scheme, variant):
    names = NAMES[scheme]
    for table in ("t", "plain"):
        db.execute(f"CREATE OR REPLACE TABLE odd_{table} AS FROM {table} r({', '.join(map(quoted, names))})")
    (before, _, query), clauses = template.rpartition(";"), ""
    if variant == "plotted":
        template = f"{before}; PLOT {query}"
    elif variant == "with clauses" and is_query(template):
        clauses = "WHERE {i} <> 'c' DURING early ON {d} PARTITION BY {p}"
        template += " WITH SAMPLE 100%" * (" WITH " not in query) + " ORDER BY 1 DESC"
    agree(run(db, template, "odd_t", clauses, names, "odd_plain"), run(db, template, "t", clauses), text=False)


def retyped(db, template, kind):
    db.execute(f"CREATE OR REPLACE TABLE u AS {TYPES[kind]}")
    outcome = run(db.allowing(LONG_TIMES) if "38" in kind else db, template, "u")
    if not isinstance(outcome, mql.Error):
        agree(outcome, run(db, template), text=False)


RELATIONS = [filtered, joined, in_a_file, partitioned, finished, sampled, in_shards, plotted]
