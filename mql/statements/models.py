"""CREATE MODEL, PREDICT and EVALUATE, for every kind of model."""

from mql.data.rows import Rows
from mql.errors import Error, located
from mql.plan.context import Context
from mql.plan.declaration import Action, Declaration
from mql.plan.finish import Finish
from mql.plan.models import Learner
from mql.plan.options import Options
from mql.plan.sampling import SAMPLE_OPTIONS
from mql.plan.source import Source
from mql.syntax.tree import Command, Sql


def _create_model(command: Command, _: Options, context: Context) -> Action:
    (written,), (subject,) = command.parts("name"), command.clauses["subject"].parts
    name, catalog = written.name(), context.workspace.catalog
    with located(written.span):
        catalog.check_name(name, "model", "replace" in command.clauses)
    if (
        isinstance(subject, Sql)
        and len(subject.tokens) == len(subject.holes) == 1
        and isinstance(subject.holes[0], Command)
    ):
        subject = subject.holes[0]  # It stands in brackets.
    learner = context.bind(subject) if isinstance(subject, Command) else None
    if not isinstance(learner, Learner):
        hint = "a model comes from MINE CLUSTERS, or MINE RULES of baskets; keep other results with CREATE TABLE ... AS"
        raise Error("this statement makes no model", hint, subject.span)
    if isinstance(subject, Command) and "partition_by" in subject.clauses:
        hint = "make a model for each with WHERE, or keep the result with CREATE TABLE ... AS"
        raise Error("a model cannot have partitions", hint, subject.clauses["partition_by"].span)
    context.step("store", f"the model {name}")

    def create() -> None:
        with located(subject.span):
            fitted = learner.fit()
        parts = {part: context.workspace.view(rows) for part, rows in {"rows": fitted.result, **fitted.parts}.items()}
        catalog.create(name, "model", fitted.method, subject.span.text, parts)

    return Action(create)


class UseModel:
    """PREDICT or EVALUATE."""

    def __init__(self, command: Command, options: Options, context: Context) -> None:
        if len(command.parts("using")) != 1:
            raise Error("the statement needs one model", f"write {command.name.upper()} FROM source USING model")
        (name,) = command.parts("using")
        if len(name.tokens) == 2 and name.tokens[0].key == "MODEL":
            raise Error("USING takes the model's name alone", f"write USING {name.tokens[1].span.text}", name.span)
        with located(name.span):
            stored = context.workspace.catalog.get(name.name(), "model")
            model_class = context.registry.model_class(stored.method)
            model = model_class(stored.method, lambda part: context.database.run(f"FROM {stored.table(part)}"), context)
        source = Source.of(command, options, context)
        try:
            self.columns, self._run = (model.predict if command.name == "predict" else model.evaluate)(source, command)
        except Error as error:
            where, at = command.part("where"), error.span
            if where and at and where.span.start <= at.start < where.span.end and "not found in FROM" in error.message:
                error.hint = f"WHERE sees only the source, and HAVING what the model adds; {error.hint}"
            raise
        self._step = context.step(command.name, f"{source.description} by the {stored.method} model {stored.name}")
        self._finish = Finish(command, context, self.columns)
        self._finish.explain()

    def run(self) -> Rows:
        with self._step.timed():
            rows = self._run()
        self._step.rows = len(rows)
        return self._finish.apply(rows)


DECLARATIONS = [
    Declaration("create_model", _create_model),
    Declaration("predict", UseModel, SAMPLE_OPTIONS),
    Declaration("evaluate", UseModel, SAMPLE_OPTIONS),
]
