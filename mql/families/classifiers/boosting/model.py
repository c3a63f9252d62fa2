"""Boosted trees that have been learnt: their predictions, their reasons, their SQL and their stored form."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, list_array, lists_of, to_numpy, whole
from mql.data.rows import Rows
from mql.data.types import BIGINT, BOOLEAN, DOUBLE, Column
from mql.families.classifiers.boosting.coding import MOST_CODES, Coding
from mql.kernels.boosting.model import STEP, Forest
from mql.kernels.bounds import owners_of
from mql.kernels.job import Array, Job
from mql.mining.checking import are_places, require, require_columns
from mql.mining.supervised.conditions import Among, Range, class_literals, term_sql
from mql.mining.supervised.portable import argmax_sql, double_literal, sum_sql
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.schema import Schema

_BINS = [Column("attribute", BIGINT), Column("tops", DOUBLE.list_of())]
_OUTPUTS = [Column("base", BIGINT), Column("centre", DOUBLE), Column("unit", DOUBLE)]
_NODES = [
    *(Column(name, BIGINT) for name in ("tree", "left_child", "bins", "cut")),
    Column("missing_left", BOOLEAN),
    Column("codes", BIGINT.list_of()),
    Column("value", BIGINT),
]
# Fewer visits of a row to a tree are too little work for a thread.
_VISITS_FOR_A_THREAD = 1 << 17
_PREDICTING = "predicting"
# For each cut, the bits of the codes above it.
_ABOVE = np.packbits(np.arange(256) > np.arange(256)[:, None], axis=1, bitorder="little").view(np.uint64)


@dataclass(frozen=True)
class BoostedTrees:
    """An output's raw score is `centre + unit * STEP * (its base + the values of its leaves)`.

    That is the value, or the log odds of the second of two classes, or the logit of one of many.

    There may be several models. Then `bounds` shares the rows out among them, as for a `StackedPredictor`.
    """

    coding: Coding
    forest: Forest
    # Model m has the trees from firsts[m] up to firsts[m + 1].
    firsts: Array
    # 0 for regression.
    class_count: int
    # [model, output]
    bases: Array
    centres: Array
    units: Array

    @property
    def rounds(self) -> Array:
        return np.diff(self.firsts) // self.bases.shape[1]

    def importances(self) -> Array:
        """[model, attribute]: its share of the gain of all the splits. They are all 0 if there is no split."""
        attributes = self.coding.attributes
        count, width = len(attributes), attributes.max() + 1
        cells = attributes + width * np.arange(count)[:, None]
        slots = np.arange(0, cells.size, cells.shape[1]).repeat(np.diff(self.forest.roots[self.firsts]))
        slots += self.forest.columns
        gains = np.bincount(cells.take(slots), self.forest.gains, count * width).reshape(count, width)
        totals = gains.sum(axis=1, keepdims=True)
        return gains / np.where(totals, totals, 1)

    def predict(self, job: Job, values: Array, bounds: Array | None = None) -> Predictions:
        from mql.kernels.boosting.routing import BLOCK, add_scores

        def sums(rows: slice) -> Array:
            spans, codes = self._coded(job, values[:, rows], bounds)
            found = self.bases.T.repeat(spans[1, 1:] - spans[1, :-1], axis=1)
            add_scores(self.forest, spans, codes, found, np.empty(BLOCK, np.uint32), job.cancelled)
            return found

        scores = np.hstack(job.map(_PREDICTING, sums, self._shares(job, values.shape[1], bounds))) * STEP
        if not (classes := self.class_count):
            models = _models(bounds)
            with np.errstate(over="ignore"):
                return Predictions(self.centres[models] + self.units[models] * scores[0])
        logits = scores if classes > 2 else np.vstack([np.zeros_like(scores), scores])[:classes]
        odds = np.exp(logits - logits.max(axis=0))
        totals = odds.sum(axis=0)
        if bounds is not None:  # numpy adds up a lone row in another order, as it would if its model were alone.
            lone = bounds[:-1][np.diff(bounds) == 1]
            totals[lone] = np.ascontiguousarray(odds.T[lone]).sum(axis=1)
        return Predictions(np.ascontiguousarray((odds / totals).T), logits.argmax(axis=0))

    def contributions(self, job: Job, values: Array, classes: Array, bounds: Array | None = None) -> Array:
        from mql.kernels.boosting.routing import add_contributions

        count, found = self.bases.shape[1], np.zeros((values.shape[1], len(values) + 1))
        outputs = classes.astype(np.int64) if count > 1 else np.zeros(len(classes), np.int64)

        def add(rows: slice) -> None:
            (spans, codes), attributes = self._coded(job, values[:, rows], bounds), self.coding.attributes
            add_contributions(self.forest, spans, attributes, codes, outputs[rows], count, found[rows], job.cancelled)

        job.map(_PREDICTING, add, self._shares(job, len(found), bounds))
        models = _models(bounds)
        found[:, -1] += self.bases[models, outputs]
        found = found * STEP * self.units[models, None]
        found[:, -1] += self.centres[models]
        is_first_of_two = (classes == 0) & (self.class_count in (1, 2))
        return np.where(is_first_of_two[:, None], 0.0 - found, found)

    def _coded(self, job: Job, values: Array, bounds: Array | None) -> tuple[Array, Array]:
        """The spans and the codes, as the kernels take them."""
        spans = np.array([self.firsts, (0, values.shape[1]) if bounds is None else bounds])
        return spans, self.coding.codes(job, values, bounds)

    def _shares(self, job: Job, size: int, bounds: Array | None) -> list[slice]:
        if bounds is not None:
            return [slice(size)]
        return [slice(*span) for span in job.ranges(size, max(_VISITS_FOR_A_THREAD // len(self.forest.roots), 512))]

    def sql(self, schema: Schema) -> str:
        sums = self._sums_sql(schema)
        if not schema.class_count:
            centre, unit, steps = map(double_literal, (self.centres.item(), self.units.item(), 1 / STEP))
            return f"{centre} + {unit} * ({sums[0]} / {steps})"
        labels = class_literals(schema)
        if len(labels) <= 2:
            return f"CASE WHEN {sums[0]} > 0 THEN {labels[1]} ELSE {labels[0]} END" if labels[1:] else labels[0]
        if len(labels) == 3:  # These are compared in pairs, which would write each sum twice.
            return _over_scores(argmax_sql(_score_names(3), labels), sums)
        return argmax_sql(sums, labels)

    def probability_sql(self, schema: Schema, of_class: int) -> str:
        if schema.class_count == 1:
            return "1e0"
        sums, steps = self._sums_sql(schema), double_literal(1 / STEP)
        if len(sums) == 1:
            return f"1 / (1 + exp({sums[0]} / {'-' if of_class else ''}{steps}))"
        names = _score_names(len(sums))
        odds = [f"exp(({name} - {names[of_class]}) / {steps})" for name in names]
        return _over_scores(f"1 / {sum_sql(odds)}", sums)

    def _sums_sql(self, schema: Schema) -> list[str]:
        """Each output's sum, in steps. Whole numbers add up to the same double in any order and in any engine."""
        forest, coding = self.forest, self.coding
        lefts, columns, cuts, values = (a.tolist() for a in (forest.lefts, forest.columns, forest.cuts, forest.values))

        @cache
        def test(column: int, cut: int, rights: bytes) -> str:
            at, tops = int(coding.attributes[0, column]), coding.columns[column]
            if not coding.is_category[0, column]:
                return term_sql(schema, Range(at, None, float(tops[cut - 1]), not rights[0] & 1))
            goes_left = np.unpackbits(np.frombuffer(rights, np.uint8), bitorder="little")[1 : len(tops) + 1] == 0
            return term_sql(schema, Among(at, frozenset(tops[goes_left].astype(int).tolist()), False))

        def branch(node: int) -> str:
            cases = []
            while lefts[node] != node:
                condition = test(columns[node], cuts[node], forest.rights[node].tobytes())
                cases.append(f"WHEN {condition} THEN {branch(lefts[node])}")
                node = lefts[node] + 1
            return f"CASE {' '.join(cases)} ELSE {values[node]:.0f}e0 END" if cases else f"{values[node]:.0f}e0"

        roots, count = forest.roots[:-1].tolist(), self.bases.size
        return [
            sum_sql([f"{base:.0f}e0", *map(branch, roots[output::count])]) for output, base in enumerate(self.bases[0])
        ]

    def check(self, schema: Schema) -> None:
        """What is left after `restore`: numbers that would give no prediction, or no SQL."""
        require(np.isfinite([self.centres, self.units]), "the outputs")
        require([(tops[1:] > tops[:-1]).all() for tops in self.coding.columns], "the bins")

    def parts(self) -> Mapping[str, Rows]:
        forest, coding, count = self.forest, self.coding, self.bases.size
        trees = owners_of(forest.roots)
        is_split = forest.lefts != np.arange(len(trees))
        subsets = np.flatnonzero(is_split & coding.is_category[0, forest.columns])
        owners, codes = np.nonzero(np.unpackbits(~forest.rights[subsets].view(np.uint8), axis=1, bitorder="little"))
        nodes = [
            *map(_integers, (trees, (forest.lefts - forest.roots[trees]) * is_split, forest.columns, forest.cuts)),
            from_numpy(is_split & (forest.rights[:, 0] & np.uint64(1) == 0)),
            list_array(np.searchsorted(subsets[owners], np.arange(len(trees) + 1)), codes.astype(np.int64)),
            _integers(forest.values),
        ]
        scale = (from_numpy(own.repeat(count)) for own in (self.centres, self.units))
        return {
            "bins": Rows.of(_BINS, [_integers(coding.attributes[0]), lists_of(list(map(from_numpy, coding.columns)))]),
            "outputs": Rows.of(_OUTPUTS, [_integers(self.bases[0]), *scale]),
            "nodes": Rows.of(_NODES, nodes),
        }

    @staticmethod
    def restore(schema: Schema, part: Callable[[str], Rows]) -> "BoostedTrees":
        """Kernels trust every index, so each is checked here."""
        for name, own_columns in (("bins", _BINS), ("outputs", _OUTPUTS), ("nodes", _NODES)):
            require_columns(part(name), own_columns, f"the {name}")
        bins, outputs, nodes = (part(name).table for name in ("bins", "outputs", "nodes"))
        attributes, tops = to_numpy(bins["attribute"]).copy(), [to_numpy(own.values) for own in whole(bins["tops"])]
        _require(len(tops) and are_places(attributes, len(schema.attributes)))
        for at, own in zip(attributes, tops, strict=True):
            known = schema.attributes[at].categories
            _require(len(own) <= MOST_CODES)
            _require(own[-1:].tolist() == [np.inf] if known is None else are_places(own, len(known)))
        coding = Coding.joined(schema, attributes[None], np.array([list(map(len, tops))]), np.concatenate(tops))

        trees, lefts, columns, cuts = (to_numpy(nodes[column.name]) for column in _NODES[:4])
        places, is_split, listed = np.arange(len(trees)), lefts != 0, whole(nodes["codes"])
        _require(len(trees) and trees[0] == 0 and are_places(np.diff(trees), 2))
        _require(len(outputs) == (schema.class_count if schema.class_count > 2 else 1))
        roots, codes = np.searchsorted(trees, np.arange(trees[-1] + 2)), to_numpy(listed.flatten())
        lefts = np.where(is_split, lefts + roots[trees], places)
        _require(((lefts > places) & (lefts < roots[trees + 1] - 1))[is_split].all())
        _require(are_places(columns, len(tops)) and are_places(codes, 256))
        _require(are_places(cuts, np.diff(coding.starts[0])[columns]))

        rights = _ABOVE[cuts]
        rights[:, 0] |= ~to_numpy(nodes["missing_left"])
        bits = np.uint64(1) << (codes & 63).astype(np.uint64)
        np.bitwise_and.at(rights, (to_numpy(pc.list_parent_indices(listed)), codes >> 6), ~bits)
        rights[~is_split] = 0
        values, gains = to_numpy(nodes["value"]).astype(np.float64), np.zeros(len(trees))
        forest = Forest(
            roots, lefts.astype(np.uint32), columns.astype(np.uint32), rights, cuts.astype(np.uint8), values, gains
        )
        bases, centres, units = (to_numpy(outputs[column.name]).astype(np.float64) for column in _OUTPUTS)
        firsts = np.array([0, len(roots) - 1])
        return BoostedTrees(coding, forest, firsts, schema.class_count, bases[None], centres[:1], units[:1])


def _models(bounds: Array | None) -> Array | int:
    """Each row's model."""
    return 0 if bounds is None else owners_of(bounds)


def _require(holds: object) -> None:
    require(holds, "the trees")


def _integers(numbers: Array) -> pa.Array:
    return from_numpy(numbers.astype(np.int64))


def _score_names(count: int) -> list[str]:
    return [f'"raw score {at}"' for at in range(count)]


def _over_scores(expression: str, sums: Sequence[str]) -> str:
    """A subquery names each class's sum, which is then written and worked out only once."""
    named = ",\n".join(f"{own} AS {name}" for own, name in zip(sums, _score_names(len(sums)), strict=True))
    return f"(SELECT {expression} FROM (SELECT {named}) AS scores)"
