"""What a family tells the interpreter about each of its statements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mql.data.failures import SqlSyntaxError
from mql.data.rows import NO_ROWS, Rows
from mql.data.types import Column
from mql.errors import Error
from mql.plan.context import Context, Operator
from mql.plan.options import Option, Options, read_options
from mql.syntax.tokens import WORD
from mql.syntax.tree import Command
from mql.wording import did_you_mean


@dataclass(frozen=True)
class Declaration:
    rule: str
    operator: Callable[[Command, Options, Context], Operator]
    options: Sequence[Option] = ()

    def bind(self, command: Command, context: Context) -> Operator:
        try:
            return self.operator(command, read_options(command, self.options, context), context)
        except SqlSyntaxError as error:
            error.hint = self._swallowed_keyword(command, error) or error.hint
            raise

    def _swallowed_keyword(self, command: Command, error: Error) -> str:
        """A misspelt or forgotten keyword makes its clause part of the SQL before it."""
        at = error.span.start if error.span else 0
        tokens = [token for clause in command.clauses.values() for part in clause.sql for token in part.tokens]
        for token in [token for token in tokens if token.start <= at][-2:]:
            if any(token.key == option.name for option in self.options):
                return f"options follow WITH, as in WITH {token.key} ..."
            if token.kind == WORD and (hint := did_you_mean(token.key, command.keywords, "")):
                return hint
        return ""


@dataclass(frozen=True)
class Action:
    """An operator that changes something, and gives no rows."""

    effect: Callable[[], None]
    columns: Sequence[Column] = ()

    def run(self) -> Rows:
        self.effect()
        return NO_ROWS
