"""The columns that a model learns from, and finds again in new rows."""

from collections.abc import Callable, Sequence

from mql.data.query import Query, quoted
from mql.data.types import Column, SqlType
from mql.errors import Error
from mql.plan.embedding import for_keeping
from mql.plan.profiles import profile
from mql.plan.source import Field, Selection, Source, is_star
from mql.syntax.tokens import QUOTED, WORD, key_at
from mql.syntax.tree import Sql
from mql.wording import listing


class Features:
    def __init__(
        self, source: Source, selection: Selection, fields: Sequence[Field], written: Sequence[Sql] = ()
    ) -> None:
        self.source, self._selection, self._written = source, selection, written
        self.fields = fields

    @staticmethod
    def choose(
        source: Source, written: Sequence[Sql], suits: Callable[[SqlType], bool], distinct_among: int | None
    ) -> "Features":
        """What OF names. Where that is nothing or a star, the columns that suit, less identifiers."""
        selection = source.selection(written) if written else source.named(source.columns)
        fields = selection.fields("feature")
        if not selection.explicit:
            named = {name for part in written if not is_star(part) for name in part.names()}
            fields = [field for field in fields if suits(field.type) or field.name.lower() in named]
            fields = [field for field in fields if field.name.lower() not in source.partition_names - named]
            suspects = [
                field
                for field in fields
                if (field.type.is_integer or field.type.is_text) and field.name.lower() not in named
            ]
            profiles = profile(
                source.context.database, source.select_fields(feature=selection), suspects, distinct_among
            )
            if identifiers := [one.field for one in profiles if one.is_identifier]:
                fields = [field for field in fields if field not in identifiers]
                source.context.note(f"left out as identifiers: {listing(field.name for field in identifiers)}")
            if not fields:
                raise Error("the source has no column that suits", "name columns or expressions with OF")
            source.context.note(f"the columns used are {listing((field.name for field in fields), most=40)}")
        names = [field.name.lower() for field in fields]
        if repeated := next((field.name for field in fields if names.count(field.name.lower()) > 1), None):
            raise Error(f"two of the columns are named {repeated}", "tell them apart with OF ... AS")
        return Features(source, selection, fields, written)

    @staticmethod
    def recall(source: Source, select_list: str, names: Sequence[str]) -> "Features":
        """The features that `select_list` defined for a model, over another source."""
        try:
            columns = source.context.database.describe(source.select(select_list))
        except Error as error:
            if error.span and source.columns:  # The user's own SQL is at fault.
                raise
            raise Error(error.message, f"the model needs {select_list}") from None
        selection = Selection(Query(select_list), columns)
        by_name = {field.name.lower(): field for field in selection.fields("feature")}
        if missing := [name for name in names if name.lower() not in by_name]:
            raise Error(f"the source lacks {listing(missing)}", f"the model needs {select_list}")
        return Features(source, selection, [by_name[name.lower()] for name in names])

    @property
    def columns(self) -> list[Column]:
        return [Column(field.name, field.type) for field in self.fields]

    def rows(self, **others: Selection) -> Query:
        """A subquery in which each field has its alias."""
        return self.source.select_fields(**others, part=self.source.partition, feature=self._selection)

    def select_list(self) -> str:
        """SQL that gives these features from any source with the same columns."""
        if all(map(_only_names_columns, self._written)):
            return ", ".join(quoted(field.name) for field in self.fields)
        texts = []
        for written, query in zip(self._written, self._selection.parts, strict=True):
            text = for_keeping(written, self.source.context)
            # DuckDB names a column by its text, which has changed if it had a parameter.
            if query.parameters and not is_star(written) and key_at(written.tokens, len(written.tokens) - 2) != "AS":
                (column,) = self.source.context.database.describe(self.source.select(query))
                text += f" AS {quoted(column.name)}"
            texts.append(
                written.tokens[-1].span.text if _only_names_columns(written) and not is_star(written) else text
            )
        return ", ".join(texts)


def kept_select_list(source: Source, written: Sequence[Sql]) -> str:
    selection = source.selection(written)
    return Features(source, selection, selection.fields("feature"), written).select_list()


def _only_names_columns(expression: Sql) -> bool:
    """Such as `t.x` and `* EXCLUDE (y)`, which new rows need not match in anything but the columns' names."""
    tokens = expression.tokens
    if is_star(expression):
        return not any(token.key in ("REPLACE", "RENAME") for token in tokens)
    return all(token.kind in (WORD, QUOTED) for token in tokens[::2]) and all(
        token.key == "." for token in tokens[1::2]
    )
