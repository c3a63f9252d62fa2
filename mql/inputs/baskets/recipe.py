"""What a model keeps of its statement, so that new rows become baskets as its own did."""

from collections.abc import Callable
from typing import NamedTuple

from mql.data.arrow import from_texts
from mql.data.pinning import SettingError
from mql.data.query import Query
from mql.data.rows import Rows
from mql.data.types import VARCHAR, Column
from mql.errors import Error
from mql.inputs.baskets.input import BasketInput
from mql.inputs.features import kept_select_list
from mql.inputs.source import NOTHING, Selection, Source
from mql.syntax.tree import Command


class Recipe(NamedTuple):
    """A model's part `settings`."""

    shape: str
    # Empty for the default OF.
    select_list: str

    @staticmethod
    def of(command: Command, baskets: BasketInput) -> "Recipe":
        written = command.parts("of")
        return Recipe(baskets.shape, kept_select_list(baskets.source, written) if written else "")

    @staticmethod
    def read(settings: Rows) -> "Recipe":
        return Recipe(*next(settings.tuples()))

    def as_rows(self) -> Rows:
        return Rows.of([Column(name, VARCHAR) for name in self._fields], [from_texts([text]) for text in self])

    def items(self, command: Command, source: Source, wide_list: Callable[[], str] = str) -> Selection:
        """The items of new rows, unless the statement has an OF. `wide_list` gives SQL for those of a wide row."""
        if "of" in command.clauses or (self.shape == "long") != ("group_by" in command.clauses):
            return NOTHING
        try:
            if self.shape != "wide":
                return source.stored_selection(self.select_list) if self.select_list else NOTHING
            if not (select_list := wide_list()):
                return NOTHING
            return Selection(Query(select_list), source.context.database.describe(source.select(select_list)))
        except SettingError:
            raise
        except Error as error:
            hint = f"the model was learnt OF {self.select_list}; name the items here with OF"
            raise Error(error.message, hint, error.span) from None
