"""MINE MODEL ... USING LINEAR."""

from collections import Counter
from collections.abc import Mapping, Sequence

from mql.binder.spec import typed
from mql.data.rows import Rows
from mql.data.types import Column
from mql.families.classifiers.spec import LINEAR_COLUMNS
from mql.mining.supervised.miner import Findings, Learn, Predicting
from mql.mining.supervised.stacks import LearnStack
from mql.wording import counted, listing

_SEPARATING = (
    "the classes separate by {}, so the fit has a ridge penalty, and its standard errors and p-values are approximate"
)
_COLLINEAR = (
    "terms of {} are collinear, so a penalty shares their effect out among them, and they have no standard errors"
)
_CONSTANT = "left out what never varies, and so is collinear with the intercept: {}"
_ONE_CLASS = "{} has only one class, so there are no coefficients"


class MineLinear(Predicting):
    method = "linear"

    def result_columns(self) -> list[Column]:
        own = [Column("class", self.input.prediction.type)] if self._is_multinomial else []
        return [*own, *typed(LINEAR_COLUMNS)]

    def description(self) -> list[str]:
        if self.input.is_regression:
            return ["least squares"]
        return [f"{'multinomial ' if self._is_multinomial else ''}logistic regression", "by Newton's method"]

    def found(self) -> Findings:
        from mql.families.classifiers.linear.learning import learn, learn_stack

        partitions, schema, learnt = self.input.each(learn, self.step, in_bulk=learn_stack)
        notes = Counter(one.notes for one in learnt).items()
        self._note(_SEPARATING, [(own.separating, count) for own, count in notes])
        self._note(_COLLINEAR, [(own.collinear, count) for own, count in notes])
        self._note(_CONSTANT, [(own.constant, count) for own, count in notes])
        self._note(_ONE_CLASS, [([self.input.name], count) for own, count in notes if own.has_one_class])

        def parts() -> Mapping[str, Rows]:
            model = learnt[0].model
            assert model is not None  # Only a statement without partitions is stored.
            return {**schema.parts(), **model.parts()}

        found = Findings.of(partitions, [one.lines for one in learnt], parts)
        return found._replace(findings=[own[-len(LINEAR_COLUMNS) - self._is_multinomial :] for own in found.findings])

    def fold_learner(self) -> Learn:
        from mql.families.classifiers.linear.learning import predictor

        return predictor

    def stack_learner(self) -> LearnStack:
        from mql.families.classifiers.linear.learning import predictors

        return predictors

    @property
    def _is_multinomial(self) -> bool:
        return (self.input.class_count or 0) > 2

    def _note(self, text: str, found: Sequence[tuple[Sequence[str], int]]) -> None:
        """From lists of names, each with the number of partitions that have it."""
        if names := dict.fromkeys(name for own, _ in found for name in own):
            where = f"in {counted(sum(count for own, count in found if own), 'partition')}, "
            self.context.note((where if self.input.source.partition.columns else "") + text.format(listing(names)))
