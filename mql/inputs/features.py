"""The columns that a model learns from, and finds again in new rows."""

import re
from collections import Counter
from collections.abc import Callable, Container, Sequence
from contextlib import suppress

from mql.binder.context import for_keeping
from mql.data.inlining import Inliner
from mql.data.pinning import DEFAULTS, Pinning, SettingError, current_settings
from mql.data.query import Query, quoted
from mql.data.row_expressions import RowExpressions
from mql.data.scopes import COMPUTE_IT_FIRST
from mql.data.types import Column, SqlType
from mql.errors import Error, located
from mql.inputs.profiles import few_valued_among, identifiers_among
from mql.inputs.source import Field, Selection, Source, is_star, named_beside_stars
from mql.inputs.vectors import is_vector, measured
from mql.syntax.tree import Sql
from mql.wording import listing

# Names that DuckDB lets stand bare and SQLite does not, or that mean something else in either.
_RESERVED_IN_SQLITE = {
    *("add", "alter", "autoincrement", "commit", "delete", "drop", "escape", "index", "insert", "nothing", "raise"),
    *("set", "transaction", "update", "current_date", "current_time", "current_timestamp"),
}

_FEWEST_MEASURES = 2

# An entry of a select list: where it was written, its SQL from `for_keeping`, and whether it is a star.
KeptText = tuple[Sql, str, bool]


class Features:
    def __init__(
        self, source: Source, selection: Selection, fields: Sequence[Field], written: Sequence[Sql] = ()
    ) -> None:
        self.source, self._selection, self._written = source, selection, written
        self.fields = fields

    @staticmethod
    def choose(
        source: Source,
        written: Sequence[Sql],
        suits: Callable[[SqlType], bool],
        most_values: int | None = None,
        wants_measures: bool = False,
    ) -> "Features":
        """What OF names. Where that is nothing or a star, the columns that suit, less identifiers.

        With `wants_measures`, columns of a few values are left out too, if at least two others remain.
        """
        selection = source.selection(written) if written else source.named(source.columns)
        fields = selection.fields("feature")
        if not selection.explicit:
            named = named_beside_stars(written)
            fields = [field for field in fields if suits(field.type) or field.name.lower() in named]
            passed_over = (source.partition_names | source.passed_over | source.index_names) - named
            fields = [field for field in fields if field.name.lower() not in passed_over]
            source.note_index(used=named)
            suspects = [field for field in fields if field.name.lower() not in named]
            rows = source.select_fields(feature=selection)
            identifiers = identifiers_among(source, rows, suspects, most_values)
            fields = [field for field in fields if field not in identifiers]
            if left_out := listing(field.name for field in identifiers):
                source.context.warn(f"left out as identifiers: {left_out}")
            if not fields:
                besides = left_out and f", but for the identifiers {left_out}"
                raise Error(f"the source has no column that suits{besides}", _hint_for_of(source))
            if wants_measures and len(fields) > _FEWEST_MEASURES:
                coarse = few_valued_among(source, rows, [one for one in fields if one.name.lower() not in named])
                if coarse and len(fields) - len(coarse) >= _FEWEST_MEASURES:
                    fields = [field for field in fields if field not in coarse]
                    names_left_out = listing(field.name for field in coarse)
                    source.context.warn(f"left out {names_left_out}, whose few values would split every cluster")
            source.context.note(f"the columns used are {listing((field.name for field in fields), most=40)}")
        times = Counter(field.name.lower() for field in fields)
        if repeated := next((field.name for field in fields if times[field.name.lower()] > 1), None):
            raise Error(f"two of the columns are named {repeated}", "tell them apart with OF ... AS")
        return Features(source, selection, fields, written)

    @staticmethod
    def recall(source: Source, select_list: str, names: Sequence[str]) -> "Features":
        """The features that `select_list` defined for a model, over another source."""
        try:
            selection = source.stored_selection(select_list)
        except Error as error:
            if isinstance(error, SettingError) or (error.span and source.columns):  # The new rows lack nothing.
                raise
            raise Error(error.message, f"the model needs {select_list}", code=error.code) from None
        by_name = {field.name.lower(): field for field in selection.fields("feature")}
        if missing := [name for name in names if name.lower() not in by_name]:
            raise Error(f"the source lacks {listing(missing)}", f"the model needs {select_list}", code="unknown_name")
        return Features(source, selection, [by_name[name.lower()] for name in names])

    @property
    def columns(self) -> list[Column]:
        return [Column(field.name, field.type) for field in self.fields]

    @property
    def has_vectors(self) -> bool:
        return any(field.type.is_list for field in self.fields)

    def measure_vectors(self) -> None:
        """Give each list the type of an array of its shape. It may read the rows."""
        self.fields = [measured(self.source, self.rows(), one) if one.type.is_list else one for one in self.fields]

    def rows(self, **others: Selection) -> Query:
        """A subquery in which each field has its alias."""
        return self.source.select_fields(**others, part=self.source.partition, feature=self._selection)

    def select_list(self) -> str:
        """SQL that gives these features from any source with the same columns."""
        if not self._written:
            return ", ".join(quoted(field.name) for field in self.fields)
        return kept_select_list(self.source, self._written, self._places())

    def expressions(self) -> list[tuple[str, str]]:
        """Each feature as an operand in SQL over the source, and over new rows, where no table's name is needed.

        A feature that one row alone does not give goes by its name.
        """
        source, pairs = self.source, [(quoted(field.name), quoted(field.name)) for field in self.fields]
        if bare := _standalone(source, self._written) if self._written else []:
            has_twins = len({name.lower() for name, _ in source.columns}) < len(source.columns)
            here = _standalone(source, self._written, in_source=True) if has_twins else bare
            for number, at in enumerate(self._places()):
                if sql := bare[at][1]:
                    pairs[number] = (here[at][1] or sql, sql)
        return [(_as_operand(one, source), _as_operand(other, source)) for one, other in pairs]

    def _places(self) -> list[int]:
        aliases = {field.alias for field in self.fields}
        return [at for at, field in enumerate(self._selection.fields("feature")) if field.alias in aliases]


def _hint_for_of(source: Source) -> str:
    if vector := next((name for name, kind in source.columns if is_vector(kind, may_have_channels=True)), None):
        return f"a list of numbers is used only if OF names it, as in OF {_as_operand(quoted(vector), source)}"
    return "name columns or expressions with OF"


def kept_select_list(source: Source, written: Sequence[Sql], places: Container[int] | None = None) -> str:
    """A select list without stars that gives the same columns, under the same names, from any table on any connection.

    With `places`, it gives only the columns at those, so that new rows need not have what the others read.
    """
    return kept_columns(source, _texts(source, written), source.selection(written).columns, places)


def kept_columns(
    source: Source, texts: Sequence[KeptText], columns: Sequence[Column], places: Container[int] | None = None
) -> str:
    """As `kept_select_list`, from the SQL of the entries that give these columns."""
    found, kept = _expanded(source, texts), []
    if len(found) != len(columns):
        message = "a model cannot keep an expression that packs or unpacks columns"
        raise Error(message, COMPUTE_IT_FIRST, texts[0][0].span, code="unsupported")
    inliner = Inliner(source.context.database, source.columns)
    for at, ((part, sql), (name, _)) in enumerate(zip(found, columns, strict=True)):
        if places is not None and at not in places:
            continue
        with located(part.span):
            sql = sql and inliner.inlined(sql)
        if sql is None or inliner.reads_tables:
            message = "a model keeps only what one row's columns give, so no window, aggregate or subquery"
            raise Error(message, COMPUTE_IT_FIRST, part.span)
        kept.append(sql if sql == quoted(name) else f"{sql} AS {quoted(name)}")
    return ", ".join(kept)


def portable_sql(source: Source, operands: Sequence[str]) -> list[str]:
    """For SHOW SQL: without variables and macros, and with the time zone and any unusual setting written in."""
    database, settings = source.context.database, current_settings(source.context.database)
    inliner = Inliner(database, source.columns)
    pinning = Pinning(database, settings, DEFAULTS)

    def portable(sql: str) -> str:
        if "(" not in sql:
            return sql
        changed = inliner.inlined(sql)
        with suppress(SettingError):  # No SQL says it, so it needs the setting wherever it is run.
            changed = pinning.pinned(changed, source.columns)
        return sql if changed == inliner.spelt(sql) else f"({changed})"

    return list(map(portable, operands))


def _standalone(source: Source, written: Sequence[Sql], in_source: bool = False) -> list[tuple[Sql, str | None]]:
    """For each column, where it was written and its SQL over one row. Empty if the columns cannot be told apart."""
    found = _expanded(source, _texts(source, written), in_source)
    return found if len(found) == len(source.selection(written).columns) else []


def _texts(source: Source, written: Sequence[Sql]) -> list[KeptText]:
    return [(part, for_keeping(part, source.context), is_star(part)) for part in written]


def _expanded(source: Source, texts: Sequence[KeptText], in_source: bool = False) -> list[tuple[Sql, str | None]]:
    expressions = RowExpressions(source.context.database, source.select, source.columns, in_source)
    return [
        (part, expressions.standalone(node)) for part, text, star in texts for node in expressions.expand(text, star)
    ]


def _as_operand(sql: str, source: Source) -> str:
    if not re.fullmatch(r'"([^"]|"")*"', sql):
        return sql if re.fullmatch(r"[A-Za-z_]\w*\.\w+", sql) else f"({sql})"
    name = sql[1:-1]
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in source.context.database.keywords
    return name if is_plain and name.lower() not in _RESERVED_IN_SQLITE else sql
