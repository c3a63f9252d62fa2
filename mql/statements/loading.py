"""LOAD TABLE and LOAD BASKETS."""

from functools import partial

from mql.data.files.tables import baskets_query, table_query
from mql.errors import located
from mql.plan.context import Context
from mql.plan.declaration import Action, Declaration
from mql.plan.loading import LINE_OPTIONS, TABLE_OPTIONS, Reader, load
from mql.plan.options import Options
from mql.syntax.tree import Command


def _load_table(reader: Reader, command: Command, options: Options, context: Context) -> Action:
    (name,) = command.parts("name")

    def keep(query: str) -> None:
        create = "CREATE OR REPLACE TABLE " if "replace" in command.clauses else "CREATE TABLE "
        with located(name.span):
            context.database.fetch(create, name.span, " AS ", query)

    return load(command, options, context, reader, keep)


DECLARATIONS = [
    Declaration("load_table", partial(_load_table, table_query), TABLE_OPTIONS),
    Declaration("load_baskets", partial(_load_table, baskets_query), LINE_OPTIONS),
]
