"""k-nearest neighbours (Cover and Hart, 1967): the vote, or the mean, of the K nearest rows that the model has kept."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mql.data.arrow import defined, from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import BIGINT, BOOLEAN, Column
from mql.errors import Error
from mql.families.classifiers.inputs import Inputs, as_matrix, as_rows, centres_and_spreads
from mql.families.classifiers.spec import NEIGHBOUR_COLUMNS
from mql.families.classifiers.vectors import LARGEST, Comparison, VectorInputs
from mql.inputs.vectors import band_of
from mql.kernels.job import Array, Job
from mql.kernels.rounding import precision_of
from mql.mining.checking import are_places, require
from mql.mining.supervised.examples import Examples, unit_of
from mql.mining.supervised.miner import Findings, PredictionMiner
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.schema import Schema

if TYPE_CHECKING:
    from mql.kernels.neighbours import KdTree, Votes

# A task's work, in rows asked about times numbers kept. It bounds the wait for Ctrl-C.
_WORK_PER_TASK = 1 << 28
# A matrix product gets through so many of a vector's numbers in a unit of that work.
_PRODUCT_SPEED = 32
# Queries under WARP differ widely in their cost, so a task takes only a few.
_MOST_WARPED_AT_ONCE = 8
_MOST_INPUTS_FOR_A_TREE = 15
# So many attributes of many categories may have a tree each, if the others give at most so many inputs.
_MOST_KEYS, _MOST_INPUTS_BESIDE_KEYS = 3, 8
# Indexing holds so many copies of the rows at once.
_COPIES = 4
# Distances that differ by less than this share are equal but for the rounding of their sums.
_TOLERANCE = 1e-12
_COMPARISON = [Column("normalize", BOOLEAN), Column("band", BIGINT)]


class _Index:
    """The kept rows as voters. They are sorted, and their columns too, so that no order of either changes a sum."""

    def __init__(self, job: Job, inputs: Inputs, k: int, how: Comparison, values: Array, targets: Array) -> None:
        from mql.kernels.clusters.sampling import in_value_order
        from mql.kernels.neighbours import CategoryTrees, Scan, Voters
        from mql.kernels.warping import Warping

        attributes, class_count = inputs.schema.attributes, inputs.schema.class_count
        spans, by_name = inputs.schema.spans, sorted(range(len(attributes)), key=lambda at: attributes[at].name)
        is_wide = len(inputs.names()) + len(values) - len(attributes) > _MOST_INPUTS_FOR_A_TREE and not how.band
        if inputs.schema.has_vectors:
            job.check_memory(_COPIES * values.nbytes, "learn from fewer rows, with SAMPLE")
        self._rows = np.array([span.start for span in spans])
        self._vectors = [
            (spans[at], VectorInputs(attributes[at], how.normalize, values[spans[at]]))
            for at in by_name
            if attributes[at].shape
        ]
        warped = next(one.shape for one in attributes if one.shape) if how.band else ()
        by_name = [at for at in by_name if not attributes[at].shape]
        counts = {at: len(attributes[at].categories or ()) for at in by_name if is_wide and attributes[at].is_category}
        self._coded = list(counts)
        self._measured = [at for at in by_name if not (is_wide and attributes[at].is_category)]
        self._inputs = Inputs(Schema([attributes[at] for at in self._measured], None), inputs.scales[self._measured])
        numbers, codes = self._numbers(job, values), self._codes(values)
        # A constant input adds as much to every distance, and could only drown their differences.
        self._varies = numbers.min(axis=0) < numbers.max(axis=0)
        self._varies[: math.prod(warped) if warped else 0] = True
        numbers[:, ~self._varies] = 0
        self._precisions, self._offsets = self._rounding(values)

        rows = np.column_stack([numbers, codes.T, targets])
        rows = rows[order := in_value_order(rows)]
        differs = rows[1:] != rows[:-1]
        is_new_point = np.append(True, differs[:, :-1].any(axis=1))
        starts = np.flatnonzero(is_new_point | np.append(True, differs[:, -1]) if class_count else is_new_point)
        del rows, differs
        weights, targets, firsts = np.diff(starts, append=len(order)), targets[order], order[starts]
        if class_count:
            classes, totals, self.unit = targets[starts].astype(np.int64), weights.astype(np.float64), 1.0
            ranks = _ranks(np.cumsum(is_new_point), targets, class_count)
        else:
            # Sums of huge values would overflow, and a power of two changes no digit.
            self.unit = max(unit_of(targets) / 2.0**900, 1.0)
            classes, totals = np.zeros(len(starts), np.int64), np.add.reduceat(targets / self.unit, starts)
            ranks = np.zeros(1, np.int64)

        own: Array | slice = slice(None)
        if not (is_wide or warped):
            own, self._tree = _kd_tree(numbers[firsts])
        tolerance = max(_TOLERANCE, self._precisions.max())
        self._voters = Voters(numbers[firsts[own]], weights[own], classes[own], totals[own], ranks, k, tolerance)
        self._wide: CategoryTrees | Scan | None = None
        self._warping = Warping(self._voters, warped, how.band) if warped else None
        if is_wide:
            self._coded.sort(key=lambda at: -counts[at])
            codes = np.ascontiguousarray(self._codes(values)[:, firsts])
            others = _beside_keys(
                [counts[at] for at in self._coded], numbers.shape[1] if self._measured or self._vectors else 0
            )
            self._wide = (
                Scan(self._voters, codes) if others is None else CategoryTrees(self._voters, codes, others, _kd_tree)
            )
        width = -(-numbers.shape[1] // _PRODUCT_SPEED) if is_wide and self._vectors else numbers.shape[1]
        work_per_row = len(starts) * max(width + len(codes), k)
        self.rows_per_task = _MOST_WARPED_AT_ONCE if warped else int(np.clip(_WORK_PER_TASK // work_per_row, 1, 1024))

    def vote(self, job: Job, values: Array) -> "Votes":
        from mql.kernels.neighbours import QueryPoints, vote_by_tree

        numbers = self._numbers(job, values) * self._varies
        slacks = np.linalg.norm(np.abs(numbers) * self._precisions + self._offsets, axis=1)
        if self._warping:
            return self._warping.vote(job, numbers, slacks)
        if self._wide:
            return self._wide.vote(QueryPoints(numbers, self._codes(values)), slacks)
        return vote_by_tree(self._voters, self._tree, numbers, slacks)

    def _numbers(self, job: Job, values: Array) -> Array:
        """A row for each of the source's, with the vectors first."""
        others = self._inputs.points(job, values[self._rows[self._measured]])
        if not self._vectors:
            return others
        ends = np.cumsum([0, *(vector.width for _, vector in self._vectors)])
        numbers = np.empty((len(others), ends[-1] + (others.shape[1] if self._measured else 0)))
        numbers[:, ends[-1] :] = others
        for start, (span, vector) in zip(ends, self._vectors, strict=False):
            vector.fill(numbers[:, start : start + vector.width], values[span])
        return numbers

    def _codes(self, values: Array) -> Array:
        return np.nan_to_num(values[self._rows[self._coded]], nan=-1).astype(np.int32)

    def _rounding(self, values: Array) -> tuple[Array, Array]:
        """How far rounding may move two distances apart in each input: a share of the input, and a fixed amount."""
        precisions, offsets, place = np.zeros(len(self._varies)), np.zeros(len(self._varies)), 0
        for _, vector in self._vectors:
            own = slice(place, place := place + vector.width)
            precisions[own], offsets[own] = vector.precision, vector.offset
        for attribute, at, (mean, deviation, has_gaps) in zip(
            self._inputs.schema.attributes, self._rows[self._measured], self._inputs.scales, strict=True
        ):
            if attribute.categories is not None:
                place += len(attribute.categories)
                continue
            if self._varies[place]:
                # Each of two distances is between two rounded values. Standardising rounds whole numbers too.
                precision = 4 * precision_of(values[at, np.isfinite(values[at])])
                precisions[place], offsets[place] = max(precision, 2.0**-50), precision * abs(mean / deviation)
            place += 1 + int(has_gaps)
        return precisions, offsets


def _kd_tree(points: Array) -> tuple[Array, "KdTree"]:
    """The points' order in the tree, and the tree."""
    from sklearn.neighbors import KDTree

    from mql.kernels.neighbours import KdTree

    _, order, nodes, boxes = KDTree(points, leaf_size=16).get_arrays()
    return order, KdTree(nodes["idx_start"].copy(), nodes["idx_end"].copy(), *np.array(boxes))


def _beside_keys(counts: Sequence[int], numbers: int) -> Sequence[int] | None:
    """Of the attributes' numbers of categories, highest first, those that are not keys. None if trees would not pay."""
    for keys in range(1, min(_MOST_KEYS, len(counts)) + 1):
        # Without numbers, most voters tie, and a scan is the quickest way through them all.
        if numbers and numbers + sum(counts[keys:]) <= _MOST_INPUTS_BESIDE_KEYS:
            return counts[keys:]
    return None


def _ranks(points: Array, targets: Array, class_count: int) -> Array:
    """The commoner class comes first, and then that whose rows sort first. Only classes of equal rows go by name."""
    sizes = np.bincount(targets.astype(np.int64), minlength=class_count)
    rows = np.split(points[np.argsort(targets, kind="stable")].astype(">u8"), np.cumsum(sizes)[:-1])
    return np.argsort(sorted(range(class_count), key=lambda label: (-sizes[label], rows[label].tobytes())))


def _too_large(schema: Schema, values: Array) -> str | None:
    """The name of a vector with a finite number that distances cannot be measured with."""
    for attribute, span in zip(schema.attributes, schema.spans, strict=True):
        own = values[span]
        if attribute.shape and np.isfinite(own[(own > LARGEST) | (own < -LARGEST)]).any():
            return attribute.name
    return None


class Neighbours:
    def __init__(self, inputs: Inputs, k: int, how: Comparison, values: Array, targets: Array) -> None:
        self.inputs, self.k, self._how, self._values, self._targets = inputs, k, how, values, targets
        self._index: _Index | None = None
        # One batch keeps all the threads busy, and the limit on those of BLAS is the whole process's.
        self._turn = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        """An executor makes its own index and lock."""
        return Neighbours, (self.inputs, self.k, self._how, self._values, self._targets)

    @staticmethod
    def restore(schema: Schema, part: Callable[[str], Rows]) -> "Neighbours":
        examples = as_matrix(part("examples")).T
        (how,) = part("comparison").tuples() if schema.has_vectors else [Comparison()]
        ((k,),) = part("k").tuples()
        return Neighbours(Inputs.restore(schema, part("scales")), k, Comparison(*how), examples[:-1], examples[-1])

    def check(self, schema: Schema) -> None:
        self.inputs.check()
        values, targets = self._values, self._targets
        require(len(values) == schema.width and 1 <= self.k <= len(targets), "the examples")
        require(are_places(targets, schema.class_count) if schema.class_count else np.isfinite(targets), "the targets")
        lengths, band = [one.shape[-1] for one in schema.attributes if one.shape], self._how.band
        require(isinstance(band, int) and isinstance(self._how.normalize, bool), "the options")
        require(band == 0 or (len(lengths) == 1 and 0 < band < lengths[0]), "the options")
        require(self._how.normalize or not _too_large(schema, values), "the examples")
        for attribute, span in zip(schema.attributes, schema.spans, strict=True):
            if attribute.categories is not None:
                own = values[span.start]
                require(are_places(own[~np.isnan(own)], len(attribute.categories)), "the examples")

    def parts(self) -> Mapping[str, Rows]:
        k = Rows.of([Column("k", BIGINT)], [from_numpy(np.array([self.k]))])
        how = Rows.of(_COMPARISON, [from_numpy(np.array([option])) for option in self._how])
        return {
            **({"comparison": how} if self.inputs.schema.has_vectors else {}),
            "scales": self.inputs.as_rows(),
            "k": k,
            "examples": as_rows(np.vstack([self._values, self._targets]).T),
        }

    def predict(self, job: Job, values: Array) -> Predictions:
        with self._turn:
            return self._predict(job, values)

    def _predict(self, job: Job, values: Array) -> Predictions:
        from mql.kernels.nearest import one_blas_thread

        if self._index is None:
            self._index = job.run(
                "indexing rows", lambda: _Index(job, self.inputs, self.k, self._how, self._values, self._targets)
            )
        index = self._index
        step = index.rows_per_task
        with one_blas_thread():
            votes = job.map(
                "finding neighbours",
                lambda start: index.vote(job, values[:, start : start + step]),
                range(0, values.shape[1], step),
            )
        shares, winners = map(np.concatenate, zip(*votes, strict=True))
        if not self.inputs.schema.class_count:
            return Predictions(shares[:, 0] * index.unit)
        return Predictions(shares, winners)  # The shares alone cannot tell who won a tied vote.


class MineNeighbours(PredictionMiner[Neighbours]):
    method = "nearest neighbors"
    takes_vectors = True

    def result_columns(self) -> list[Column]:
        vectors, spans = [field.name for field in self.input.features.fields if field.type.is_list], self.options.spans
        for option in ("NORMALIZE", "WARP"):
            if option in spans and not vectors:
                hint = "name a list of numbers with OF, or make one, as in OF [jan, feb, mar] AS months"
                raise Error(f"{option} applies to a vector, and there is none", hint, spans[option])
        if self.options["WARP"] and len(vectors) > 1:
            hint = f"make them its channels, as in OF [{', '.join(vectors)}] AS series"
            raise Error(f"WARP aligns one series, and OF names {len(vectors)}", hint, spans["WARP"])
        return list(NEIGHBOUR_COLUMNS)

    def description(self) -> list[str]:
        options, fields = self.options, self.input.features.fields
        settings = [] if all(field.type.is_list for field in fields) else ["standardised"]
        if self.input.features.has_vectors:
            settings.append("vectors normalised" if options["NORMALIZE"] else "vectors as they are")
        settings += [f"dynamic time warping in a band of {100 * options['WARP']:g}%"] if options["WARP"] else []
        return [f"the {options['K']} nearest neighbours", *settings]

    def found(self) -> Findings:
        if not self.input.source.partition.columns:
            return super().found()
        # No model is kept of a partition, so its scales are all that there is to learn.
        partitions, examples = self.input.read()
        bounds, schema = np.array(partitions.bounds), examples.schema
        if not len(examples):
            return Findings(partitions, [], dict)

        def scales_of(span: slice) -> Array:
            return centres_and_spreads(examples.values[span.start], bounds)

        with self.step.timed():
            self._check(examples, int(np.diff(bounds).min()))
            scales = np.stack(self.context.job.map("learning", scales_of, schema.spans), axis=-1)
            columns = self._columns(schema, scales, np.diff(bounds))
        return Findings(partitions, [columns], dict, [len(schema.attributes)] * (len(bounds) - 1))

    def learn(self, examples: Examples) -> Neighbours:
        self._check(examples, len(examples))
        length = next((one.shape[-1] for one in examples.schema.attributes if one.shape), 1)
        how = Comparison(bool(self.options["NORMALIZE"]), band_of(self.options["WARP"], length))
        examples, k = examples.shuffled(self.context.job, self.options["SEED"]), min(self.options["K"], len(examples))
        return Neighbours(Inputs.of(examples), k, how, examples.values, examples.targets)

    def findings(self, learnt: Neighbours, examples: Examples) -> list[pa.Array]:
        return self._columns(examples.schema, learnt.inputs.scales.T[:2, None], np.array([len(examples)]))

    def _check(self, examples: Examples, fewest_rows: int) -> None:
        if self.options["K"] > fewest_rows:
            self.context.note("K is more than the number of rows, so all are neighbours")
        if not self.options["NORMALIZE"] and (name := _too_large(examples.schema, examples.values)):
            message = f"{name} has a number beyond {LARGEST:g}, too large to measure distances with"
            raise Error(
                message,
                f"scale it down, as in OF [x / {LARGEST:g} FOR x IN {name}], or add NORMALIZE",
                code="bad_value",
            )

    def _columns(self, schema: Schema, scales: Array, sizes: Array) -> list[pa.Array]:
        """From the means and the deviations, each as [partition, attribute], and the partitions' rows."""
        attributes = schema.attributes
        scales = np.where([one.is_category or bool(one.shape) for one in attributes], np.nan, scales)
        places = from_numpy(np.tile(np.arange(len(attributes)), len(sizes)))
        constants = (from_numpy(own.repeat(len(attributes))) for own in (sizes.clip(max=self.options["K"]), sizes))
        names = from_texts([attribute.name for attribute in attributes]).take(places)
        return [names, *map(defined, scales.reshape(2, -1)), *constants]
