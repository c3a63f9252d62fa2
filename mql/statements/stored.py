"""SHOW and DROP, for models, series and calendars."""

from mql.data.arrow import from_texts
from mql.data.rows import Rows
from mql.data.types import VARCHAR, Column
from mql.errors import located
from mql.plan.context import Context
from mql.plan.declaration import Action, Declaration
from mql.plan.options import Options
from mql.syntax.tree import Command


def _kind(command: Command) -> str:
    return next(kind for kind in ("model", "series", "calendar") if {kind, f"{kind}s"} & command.clauses.keys())


class Show:
    def __init__(self, command: Command, _: Options, context: Context) -> None:
        self._kind, self._context = _kind(command), context
        names = ("name", "method", "statement") if self._kind == "model" else ("name", "statement")
        self.columns = [Column(name, VARCHAR) for name in names]
        context.step("show", f"every {self._kind}")

    def run(self) -> Rows:
        found = self._context.workspace.catalog.all(self._kind)
        return Rows.of(
            self.columns, [from_texts([getattr(stored, name) for stored in found]) for name, _ in self.columns]
        )


def _drop(command: Command, _: Options, context: Context) -> Action:
    (name,), catalog = command.parts("name"), context.workspace.catalog
    with located(name.span):
        stored = (catalog.find if "if_exists" in command.clauses else catalog.get)(name.name(), _kind(command))
    context.step("drop", f"the {_kind(command)} {name.span.text}")

    def drop() -> None:
        if stored:
            catalog.drop(stored)
            context.workspace.state.loaded.pop(stored.id, None)

    return Action(drop)


DECLARATIONS = [Declaration("show_stored", Show), Declaration("drop_stored", _drop)]
