"""LOAD TABLE and LOAD BASKETS."""

from collections.abc import Callable
from functools import partial

from mql.data.files.reading import ReadOptions, Report
from mql.data.files.tables import baskets_query, table_query
from mql.data.scratch import Scratch
from mql.errors import located
from mql.plan.context import Context
from mql.plan.declaration import Action, Declaration
from mql.plan.embedding import admitted_path
from mql.plan.options import TEXTS, TRUTH, Option, Options, choice, text, whole
from mql.syntax.tree import Command
from mql.wording import counted, listing

_LINE_OPTIONS = (
    Option("DELIMITER", text(";", r'[^"\r\n\w]|\\t'), "the character between values; '\\t' is a tab"),
    Option("HEADER", TRUTH, "whether the first row holds names"),
    Option("SKIP", whole(0), "the lines to pass over before anything else"),
    Option("ENCODING", text("cp1252"), "how bytes become text"),
    Option("NULLS", TEXTS, "values that mean NULL in every column", ()),
)
_TABLE_OPTIONS = (
    *_LINE_OPTIONS,
    Option("DECIMAL", choice(".", ","), "the decimal mark"),
    Option("DATES", choice("DMY", "MDY", "YMD"), "the order of day, month and year"),
    Option("COLUMNS", TEXTS, "names for the columns; the first row is then data, unless HEADER is true"),
)

_Reader = Callable[[Scratch, str, ReadOptions, Report], str]


def _load(reader: _Reader, command: Command, options: Options, context: Context) -> Action:
    (name,), (file,) = command.parts("name"), command.parts("path")
    path = admitted_path(file.tokens[0], context)
    if options["DELIMITER"] == "\\t":
        options["DELIMITER"] = "\t"
    read_options = ReadOptions(**{option.lower(): value for option, value in options.items()})
    step = context.step("load", f"{name.span.text} from {file.span.text}")

    def load() -> None:
        report, database = Report(), context.database
        with step.timed():
            with located(file.span):
                query = reader(context.workspace, path, read_options, report)
            create = "CREATE OR REPLACE TABLE " if "replace" in command.clauses else "CREATE TABLE "
            with located(name.span):
                ((rows,),) = database.fetch(create, name.span, " AS ", query)
        step.rows = rows
        columns = listing(
            (f"{column.name} {column.type.sql}" for column in database.describe("FROM ", name.span)), most=40
        )
        context.note(f"loaded {counted(rows, 'row')} into {name.span.text} ({columns})")
        for note in (["; ".join(report.choices)] if report.choices else []) + report.cautions:
            context.note(note)

    return Action(load)


DECLARATIONS = [
    Declaration("load_table", partial(_load, table_query), _TABLE_OPTIONS),
    Declaration("load_baskets", partial(_load, baskets_query), _LINE_OPTIONS),
]
