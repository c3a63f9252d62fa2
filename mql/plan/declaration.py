"""What a family tells the interpreter about each of its statements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mql.data.rows import NO_ROWS, Rows
from mql.data.types import Column
from mql.errors import Error
from mql.plan.advice import advice
from mql.plan.context import Context, Operator
from mql.plan.options import Option, Options, read_options
from mql.syntax.tree import Command


@dataclass(frozen=True)
class Declaration:
    rule: str
    operator: Callable[[Command, Options, Context], Operator]
    options: Sequence[Option] = ()

    def bind(self, command: Command, context: Context) -> Operator:
        try:
            return self.operator(command, read_options(command, self.options, context), context)
        except Error as error:
            error.hint = advice(command, [option.name for option in self.options], error) or error.hint
            raise


@dataclass(frozen=True)
class Action:
    """An operator that changes something, and gives no rows."""

    effect: Callable[[], object]
    columns: Sequence[Column] = ()

    def run(self) -> Rows:
        self.effect()
        return NO_ROWS
