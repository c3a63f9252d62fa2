"""The rows that a mining statement reads, by FROM, WHERE, DURING and SAMPLE, and the expressions over them."""

import re
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.workspace import Workspace
from mql.data.arrow import to_numpy
from mql.data.frames import Frame
from mql.data.pinning import Pinning
from mql.data.plans import collated_columns, is_random, operators
from mql.data.query import PRIVATE, Piece, Query, joined, quoted
from mql.data.rows import Rows
from mql.data.types import Column, SqlType
from mql.errors import Error, Span, located
from mql.execution.dataset import Dataset
from mql.execution.placement import Placement, beyond_memory, dataset_of
from mql.inputs.conditions import OfEntry, conjuncts
from mql.inputs.sampling import Sampler
from mql.syntax.paths import table_names
from mql.syntax.tokens import NUMBER, QUOTED, STRING, WORD
from mql.syntax.tree import Clause, Command, Sql
from mql.wording import listing


class Field(NamedTuple):
    name: str
    type: SqlType
    # Its name in the query that selects it, where the user's names could clash.
    alias: str


class Selection(NamedTuple):
    """Expressions over the source, as a select list, with the columns that they give."""

    sql: Query
    columns: Sequence[Column]
    # Whether the user named the columns one by one, and so wants each.
    explicit: bool = True
    # The SQL for each expression that the user wrote.
    parts: Sequence[Query] = ()

    def fields(self, prefix: str) -> list[Field]:
        return [Field(name, kind, f"{PRIVATE}{prefix}{at}") for at, (name, kind) in enumerate(self.columns)]


NOTHING = Selection(Query(), [])
_MOST_COLUMNS_LISTED = 20


class Source:
    def __init__(self, context: Context, table: Query, description: str) -> None:
        self.context, self.description = context, description
        self.partition = NOTHING
        # The columns that PARTITION BY uses, which defaults then pass over.
        self.partition_names: set[str] = set()
        # The columns that were a frame's index, which no default OF takes.
        self.index_names: set[str] = set()
        # Other columns that a default OF passes over, such as the one to predict.
        self.passed_over: set[str] = set()
        # When a stored model reads the rows: how its expressions are held to the settings that it was made under.
        self.pinning = Pinning(context.database, {}, {})
        # The registered frame that FROM names, if that is all that it says.
        self._frame: Frame | None = None
        self._table, self._conditions, self._ending = table, list[Query](), Query()
        # The parts that AND joins in WHERE, each with its SQL.
        self.where: list[tuple[Sql, Query]] = []
        self.is_sampled = False
        self._written_items: Sequence[Sql] = ()

    @staticmethod
    def of(command: Command, options: Options, context: Context, instead: str | None = None) -> "Source":
        """The rows left by FROM, WHERE, DURING and SAMPLE. `instead` is SQL to read in the place of what FROM says."""
        table = command.part("from")
        if not (instead or table):
            raise Error("the statement has no FROM", "name its source, as in FROM Purchases or FROM 'sales.csv'")
        written = [table.span.text if table else instead or ""]
        written += [
            command.clauses[name].span.text for name in ("where", "during", "partition_by") if name in command.clauses
        ]
        written += [f"SAMPLE {options['SAMPLE']}"] if options.get("SAMPLE") else []
        rows = context.sql(table) if table and not instead else Query(instead or "")
        source = Source(context, rows, " ".join(" ".join(written).split()))

        if table and not instead and any(frame.index_columns for frame in context.database.frames.values()):
            source.index_names = _index_names(_tables_behind(table_names(table), context), context)
        if table and not instead and len(table.tokens) == 1 and table.tokens[0].kind in (WORD, QUOTED):
            source._frame = _frame_named(table.tokens[0].value, context)
        source._written_items = command.parts("of")
        if condition := command.part("where"):
            source.where = [(part, context.sql(part)) for part in conjuncts(condition)]
            source._conditions.append(_spliced(condition.span, source.where))
        if "during" in command.clauses:
            source._conditions.append(in_calendar(source, command.clauses["during"]))
        if amount := options.get("SAMPLE"):
            source.is_sampled = True
            sampler = Sampler(context, source.select_unsampled, amount, options["SEED"])
            if keys := [context.sql(key.without_alias()) for key in command.parts("group_by")]:
                source._conditions.append(sampler.of_groups(keys))
            else:
                source._ending = sampler.of_rows(source.columns)
        source.partition = source.group_keys(command, "partition_by")
        source.partition_names = {
            key.name().lower()
            for part in command.parts("partition_by")
            if len((key := part.without_alias()).tokens) == 1 and key.tokens[0].kind in (WORD, QUOTED)
        }
        return source

    @cached_property
    def columns(self) -> list[Column]:
        if self._frame and self._frame.columns and not (self._conditions or self._ending.pieces):
            return list(self._frame.columns)
        return self.context.database.describe(self.select("*"))

    @cached_property
    def placement(self) -> Placement:
        table = self.context.database.spark_tables.read_by(self.context.select("FROM ", self._table))
        return Placement(self.context.workspace, table)

    def select(self, *select_list: Piece) -> Query:
        return Query(self.select_unsampled(*select_list), self._ending)

    def select_unsampled(self, *select_list: Piece) -> Query:
        """In the source's own order, which a sample of rows loses."""
        where = Query(" WHERE (", joined(self._conditions, ") AND ("), ")") if self._conditions else ""
        return self.context.select("SELECT ", *select_list, " FROM ", self._table, where)

    def with_where(self, conditions: Sequence[Query], during: Clause | None = None, guard: str = "") -> "Source":
        """The same table under other conditions, with no sample drawn. `guard` is as for `in_calendar`."""
        other = Source(self.context, self._table, self.description)
        other._conditions += conditions
        other._conditions += [in_calendar(other, during, guard)] if during else []
        return other

    @property
    def can_be_read_again(self) -> bool:
        """Not if it may read a registered Arrow reader, which gives its rows only once."""
        database, query = self.context.database, self.select("*")
        readers = [name for name, frame in database.frames.items() if isinstance(frame.data, pa.RecordBatchReader)]
        if not readers:
            return True
        # A plan does not name what it scans, but it expects only one row of a stream.
        scans = (step["extra_info"] for step in operators(database, query) if "ARROW" in step["name"].upper())
        if all(int(scan.get("Estimated Cardinality", 0)) > 1 for scan in scans):
            return True
        # So it does of a frame that is converted as it is read, and of a small table. They go by other names.
        definitions = database.fetch(
            "SELECT view_name, sql FROM duckdb_views() WHERE NOT internal UNION ALL "
            "SELECT '', macro_definition FROM duckdb_functions() WHERE NOT internal"
        )
        bodies = [body for name, body in definitions if body and name.lower() not in readers]
        texts = " ".join([query.text, *bodies, *map(str, query.parameters.values())]).lower()
        texts = texts.replace('""', '"').replace("''", "'")
        return not any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", texts) for name in readers)

    def dataset(
        self,
        *query: Piece,
        growth: float,
        together: Sequence[str] | None = None,
        admit: Callable[[int], None] | None = None,
    ) -> Dataset:
        """The rows of a query over the source. `dataset_of` explains the arguments."""
        return dataset_of(*self.placement, Query(*query), growth, together, admit)

    def local_dataset(self, *query: Piece, growth: float) -> Dataset:
        """As `dataset`, for work that cannot travel to another machine. Reading a Spark table's rows is an error."""
        return dataset_of(self.context.workspace, None, Query(*query), growth)

    def check_memory(self, *query: Piece, hint: str) -> None:
        """For work that needs all the query's rows at once: refuse them, unread, if they alone pass memory_limit."""
        if excess := beyond_memory(self.context.workspace, Query(*query), growth=1):
            self.context.job.check_memory(excess[1], hint)

    def select_fields(self, unnamed: Selection = NOTHING, **selections: Selection) -> Query:
        """A subquery whose columns bear the aliases of each selection's `fields(prefix)`. `unnamed` comes last."""
        chosen = [selection.sql for selection in (*selections.values(), unnamed) if selection.columns]
        aliases = [field.alias for prefix, selection in selections.items() for field in selection.fields(prefix)]
        names = f"({', '.join(aliases)})" if aliases else ""
        return Query("(", self.select(joined(chosen)), f") AS {PRIVATE}rows{names}")

    def frame_of(self, selection: Selection) -> Any:
        """The selection as a pandas frame, if it is some columns of all the rows of a registered one; or None."""
        is_plain = not selection.explicit and (selection.sql.text == "*" or not selection.parts)
        frame = self._frame.pandas if self._frame else None
        if frame is None or self._conditions or self._ending.pieces or not is_plain:
            return None
        if len(selection.columns) == len(self.columns):
            return frame
        places = {column.name: at for at, column in enumerate(self.columns)}
        return frame.iloc[:, [places[column.name] for column in selection.columns]]

    def stored_selection(self, select_list: str) -> Selection:
        """A stored model's expressions over these rows."""
        database, sql = self.context.database, select_list
        if self.pinning.is_needed:
            everything, is_collated = self.select("*"), self.pinning.keeps_collation
            columns = collated_columns(self.context.workspace, everything) if is_collated else self.columns
            sql = self.pinning.pinned(select_list, columns)
        return Selection(Query(sql), database.describe(self.select(sql)))

    def selection(self, expressions: Sequence[Sql]) -> Selection:
        if not expressions:
            return NOTHING
        for expression in expressions:
            if any(expression is one for one in self._written_items) and (test := OfEntry.of(expression).condition):
                hint = "choose rows with WHERE, or make a value NULL with CASE WHEN ... THEN ... END"
                raise Error("FILTER drops items from baskets, and this statement reads none", hint, test.span)
            first = expression.tokens[0]
            if (
                len(expression.tokens) == 1
                and first.kind == STRING
                and first.value.lower() in (c.name.lower() for c in self.columns)
            ):
                raise Error(f"{first.span.text} is text, not the column", f"write {quoted(first.value)}", first.span)
        parts = [self.context.sql(expression) for expression in expressions]
        sql = joined(parts)
        starred = any(map(is_star, expressions))
        columns = self.context.database.describe(self.select(sql))
        for at, expression in enumerate(expressions if len(columns) == len(expressions) else ()):
            if expression.holes and PRIVATE in columns[at].name:  # DuckDB has named it by the SQL that it was given.
                columns[at] = columns[at]._replace(name=" ".join(expression.span.text.split()))
        return Selection(sql, columns, not starred, parts)

    def named(self, columns: Sequence[Column]) -> Selection:
        """Some of the source's own columns, chosen for the user."""
        if list(columns) == self.columns:
            return Selection(Query("*"), columns, explicit=False)
        times = Counter(column.name.lower() for column in self.columns)
        for column in columns:
            if times[column.name.lower()] > 1:
                raise Error(f"the source has two columns named {column.name}", f"say which, as in OF t.{column.name}")
        chosen = {column.name for column in columns}
        others = [quoted(column.name) for column in self.columns if column.name not in chosen]
        if (
            len(columns) > _MOST_COLUMNS_LISTED + len(others)
            and max(times.values()) == 1
            and list(columns) == [one for one in self.columns if one.name in chosen]
        ):
            return Selection(Query(f"* EXCLUDE ({', '.join(others)})"), columns, explicit=False)
        return Selection(joined(quoted(column.name) for column in columns), columns, explicit=False)

    def group_keys(self, command: Command, clause: str = "group_by") -> Selection:
        keys, words = command.parts(clause), clause.upper().replace("_", " ")
        for key in keys:
            first = key.tokens[0]
            if len(key.tokens) == 1 and (first.kind == NUMBER or first.key == "ALL"):
                raise Error(
                    f"{words} needs the key itself here", f"name it, as in {words} {self.columns[0].name}", key.span
                )
            if len(key.tokens) == 1 and any(child.key == "," for child in first.children) and first.key == "(":
                raise Error(f"the keys of {words} take no brackets", f"write {words} {key.span.text[1:-1]}", key.span)
        return self.selection(keys)

    def times(self, command: Command) -> Selection:
        """What SEQUENCE BY orders a group's rows by."""
        span = command.clauses["sequence_by"].span
        times = self.group_keys(command, "sequence_by")
        if len(times.columns) > 1:
            raise Error(
                "SEQUENCE BY takes one expression", "combine them, as in date + time, or move one to GROUP BY", span
            )
        ((name, kind),) = times.columns
        if not (kind.is_number or kind.is_time):
            hint = f"use a number, date or timestamp: for text, strptime({name}, '%d/%m/%Y') or LOAD ... WITH DATES"
            raise Error(f"{name} is {'text' if kind.is_text else kind.sql}, which cannot order a sequence", hint, span)
        return times

    def columns_not_in(self, expressions: Sequence[Sql]) -> list[Column]:
        used = {name for expression in expressions for name in expression.names()}
        used |= self.partition_names | self.index_names
        return [column for column in self.columns if column.name.lower() not in used]

    def note_index(self, used: set[str]) -> None:
        """Say which columns a default OF has left out for being an index, other than those that the statement uses."""
        unused = self.index_names - self.partition_names - self.passed_over - used
        if names := listing(column.name for column in self.columns if column.name.lower() in unused):
            self.context.note(f"left out as the frame's index: {names}")


def _spliced(whole: Span, parts: Sequence[tuple[Sql, Query]]) -> Query:
    """The text, with the SQL of these parts in their places."""
    pieces, at = list[Piece](), whole.start
    for part, sql in parts:
        pieces += [Span(whole.source, at, part.span.start), sql] if at < part.span.start else [sql]
        at = part.span.end
    return Query(*pieces, Span(whole.source, at, whole.end) if at < whole.end else "")


def _frame_named(name: str, context: Context) -> Frame | None:
    frame = context.database.frames.get(name.lower())
    if not frame or frame.may_be_replaced or frame.name.encode().lower() != name.encode().lower():
        return None
    return None if any(definition.cte.name == name.lower() for definition in context.scope) else frame


def _tables_behind(names: set[str], context: Context) -> set[str]:
    """With the tables that a CTE reads in the place of its name."""
    for definition in reversed(context.scope):
        if definition.cte.name in names:
            names = (names - {definition.cte.name}) | table_names(definition.cte.body)
    return names


def _index_names(tables: set[str], context: Context) -> set[str]:
    """The names of the tables' index columns, but for those that another of them has as an ordinary column."""
    frames = context.database.frames
    indexes = {table: set(map(str.lower, frames[table].index_columns if table in frames else ())) for table in tables}
    names = set[str]().union(*indexes.values())
    for table, own in indexes.items():
        if names - own and context.database.has_table(table):
            names -= {column.name.lower() for column in context.database.describe(f"FROM {quoted(table)}")} - own
    return names


def is_star(expression: Sql) -> bool:
    tokens = expression.tokens
    return any(token.key == "*" and (at == 0 or tokens[at - 1].key == ".") for at, token in enumerate(tokens))


def named_beside_stars(written: Sequence[Sql]) -> set[str]:
    """The names in an OF, which are wanted even if its star would pass over them."""
    return {name for part in written if not is_star(part) for name in part.names()}


def item_lists(columns: Sequence[Column]) -> list[Column]:
    """The lists among the columns. Of several, the one named `items` is meant."""
    lists = [column for column in columns if column.type.is_list]
    return [column for column in lists if column.name.lower() == "items"] or lists


def beside(theirs: Sequence[Column], own: Sequence[Column], context: Context) -> list[Column]:
    """The source's columns under the names that they get in a result that also has columns of its own."""
    taken = {column.name.lower() for column in (*theirs, *own)}
    renamed = []
    for name, kind in theirs:
        if any(name.lower() == column.name.lower() for column in own):
            original = name
            while name.lower() in taken:
                name = f"source_{name}"
            taken.add(name.lower())
            context.note(f"the source's column {original} is named {name} in the result")
        renamed.append(Column(name, kind))
    return renamed


# What a calendar's condition sees.
DATE_COLUMN = [Column("date", SqlType("date", "DATE"))]
# Beyond so many dates, DuckDB parses a bitmap of the days faster than a list, unless the dates lie very far apart.
_MOST_DATES_LISTED, _DAYS_FOR_A_LISTED_DATE = 20, 2000


def in_calendar(source: Source, clause: Clause, guard: str = "") -> Query:
    """A condition on the source's rows. The calendar is asked once about each date, if those stay the same.

    With the `guard` TRY, a row whose date cannot be computed is left out.
    """
    context, (name, *on) = source.context, clause.sql
    with located(name.span):
        stored = context.workspace.catalog.get(name.name(), "calendar")
    moment = context.sql(on[0]) if on else Query(quoted(_only_date_column(source, clause)))
    ((_, kind),) = context.database.describe(source.select("(", moment, ")"))
    if not kind.is_dated:
        hint = "use a date or timestamp; for text, strptime(...) or LOAD ... WITH DATES"
        raise Error(f"DURING needs a date, and this is {'text' if kind.is_text else kind.sql}", hint, on[0].span)

    day = Query(f"CAST({guard}(", moment, ") AS DATE)")
    ((condition,),) = context.database.recall(f"SELECT condition FROM {stored.table('rows')}")
    with located(name.span):
        condition = Pinning.of(stored, context.database).pinned(condition, DATE_COLUMN)
    if is_random(operators(context.database, source.select(day))):
        return Query(f"(SELECT ({condition}) FROM (VALUES (", day, f")) AS {PRIVATE}calendar(date))")
    if context.dry:
        return Query("false")
    days = _distinct_days(source, day)
    with located(name.span):
        chosen = context.database.run("SELECT date FROM (", days, f") WHERE date IS NOT NULL AND ({condition})")
    return _among_days(day, chosen)


def _among_days(day: Query, dates: Rows) -> Query:
    """By constants, which keep the rows in their order, as a subquery does not."""
    numbers = to_numpy(dates.table.column(0).cast(pa.int32())).astype(np.int64)  # The days from 1970.
    if not len(numbers):
        return Query("false")
    first, last = numbers.min(), numbers.max()
    if len(numbers) <= _MOST_DATES_LISTED or last - first > _DAYS_FOR_A_LISTED_DATE * len(numbers):
        return Query(day, " IN (", ", ".join(f"DATE '{date}'" for (date,) in dates.tuples(for_display=True)), ")")
    bitmap = np.packbits(np.bincount(numbers - first).astype(bool)).tobytes()
    start, end = (f"(DATE '1970-01-01' + {number})" for number in (first, last))
    bit = Query(f"get_bit(from_base64('{b64encode(bitmap).decode()}')::BIT, (", day, f" - {start})::INTEGER)")
    return Query("CASE WHEN ", day, f" BETWEEN {start} AND {end} THEN ", bit, " = 1 ELSE false END")


def _distinct_days(source: Source, day: Query) -> Query:
    def distinct(site: Workspace, rows: Query) -> pa.Table:
        return site.database.run("SELECT DISTINCT date FROM ", rows).table

    dataset = source.dataset(source.select(day, " AS date"), growth=0)
    days = dataset.fold_query("listing dates", distinct, lambda *both: pa.concat_tables(both))
    dataset.release()
    return Query(f"SELECT DISTINCT date FROM ({source.context.workspace.view(Rows(DATE_COLUMN, days))})")


def _only_date_column(source: Source, clause: Clause) -> str:
    names = [column.name for column in source.columns if column.type.is_dated]
    if len(names) != 1:
        choices = f"one of {listing(names)}" if names else "an expression that gives a date"
        raise Error("it is not clear which date DURING is to look at", f"add ON and {choices}", clause.span)
    return names[0]
