"""MINE MODEL ... USING LINEAR."""

from collections.abc import Iterable, Sequence

from mql.binder.spec import typed
from mql.data.types import Column
from mql.families.classifiers.spec import LINEAR_COLUMNS
from mql.mining.supervised.miner import Findings, Learn, Predicting
from mql.wording import counted, listing

_SEPARATING = (
    "the classes separate by {}, so the fit has a ridge penalty, and its standard errors and p-values are approximate"
)
_COLLINEAR = (
    "terms of {} are collinear, so a penalty shares their effect out among them, and they have no standard errors"
)
_CONSTANT = "left out what never varies, and so is collinear with the intercept: {}"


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
        from mql.families.classifiers.linear.learning import learn

        partitions, schema, learnt = self.input.each(learn, self.step)
        self._note(_SEPARATING, [one.separating for one in learnt])
        self._note(_COLLINEAR, [one.collinear for one in learnt])
        self._note(_CONSTANT, [one.constant for one in learnt])
        alone = [[self.input.name] if one.model.schema.class_count == 1 else [] for one in learnt]
        self._note("{} has only one class, so there are no coefficients", alone)
        findings = [one.columns[-len(LINEAR_COLUMNS) - self._is_multinomial :] for one in learnt]
        return Findings(partitions, findings, lambda: {**schema.parts(), **learnt[0].model.parts()})

    def fold_learner(self) -> Learn:
        from mql.families.classifiers.linear.learning import predictor

        return predictor

    @property
    def _is_multinomial(self) -> bool:
        return (self.input.class_count or 0) > 2

    def _note(self, text: str, by_partition: Sequence[Iterable[str]]) -> None:
        if names := dict.fromkeys(name for own in by_partition for name in own):
            where = f"in {counted(sum(map(bool, by_partition)), 'partition')}, "
            self.context.note((where if self.input.source.partition.columns else "") + text.format(listing(names)))
