"""CREATE SERIES and LOAD SERIES."""

import numpy as np

from mql.data.files.tables import series_query
from mql.data.query import Piece
from mql.errors import Error, located
from mql.plan.context import Context
from mql.plan.declaration import Action
from mql.plan.loading import load
from mql.plan.options import Options
from mql.statements.similarity.collection import stored_collection
from mql.statements.similarity.origin import origin_of
from mql.statements.similarity.shapes import TIMES
from mql.syntax.tree import Command

# A scan of fewer series is over before an index has answered.
FEWEST_TO_INDEX = 50_000


def create_series(command: Command, options: Options, context: Context) -> Action:
    name = _checked_name(command, context)
    if "from" not in command.clauses:
        raise Error("the statement has no FROM", "name its source, as in FROM Prices or FROM 'prices.csv'")
    shape, description, _ = origin_of(command, options, context)
    step = context.step("store", f"the series {name}, from {description}")

    def create() -> None:
        with step.timed():
            _store(command, context, name, shape.query(), TIMES if shape.time else "")

    return Action(create)


def load_series(command: Command, options: Options, context: Context) -> Action:
    name = _checked_name(command, context)
    return load(command, options, context, series_query, lambda query: _store(command, context, name, query))


def _checked_name(command: Command, context: Context) -> str:
    (name,) = command.parts("name")
    with located(name.span):
        context.workspace.catalog.check_name(name.name(), "series", "replace" in command.clauses)
    return name.name()


def _store(command: Command, context: Context, name: str, query: Piece, hidden: str = "") -> None:
    """Keep the rows, and index the whole series of the commonest length if they are many and fit in memory."""
    context.workspace.catalog.prepare()
    with context.database.atomically():
        stored = context.workspace.catalog.create(name, "series", "points", command.span.text, {"rows": query}, hidden)
        ((rows, points),) = context.database.fetch(f"SELECT count(*), sum(len(points)) FROM {stored.table('rows')}")
        if rows >= FEWEST_TO_INDEX and points and 40 * points < context.job.memory_limit:
            from mql.statements.similarity.search import build_index

            collection = stored_collection(context, stored)
            length = int(np.bincount(np.diff(collection.starts))[1:].argmax()) + 1
            build_index(context.job, collection.values, collection.windows(length, True, False), length, False)
