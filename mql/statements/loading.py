"""LOAD TABLE, LOAD BASKETS and LOAD SEQUENCES, which make plain tables."""

from functools import partial

from mql.binder.context import Context
from mql.binder.operator import Action
from mql.binder.options import Options
from mql.data.files.tables import baskets_query, sequences_query, table_query
from mql.errors import located
from mql.inputs.loading import Reader, load
from mql.syntax.tree import Command


def _load(reader: Reader, command: Command, options: Options, context: Context) -> Action:
    (name,) = command.parts("name")

    def keep(query: str) -> None:
        create = "CREATE OR REPLACE TABLE " if "replace" in command.clauses else "CREATE TABLE "
        with located(name.span):
            context.database.fetch(create, name.span, " AS ", query)

    return load(command, options, context, reader, keep)


load_table = partial(_load, table_query)
load_baskets = partial(_load, baskets_query)
load_sequences = partial(_load, sequences_query)
