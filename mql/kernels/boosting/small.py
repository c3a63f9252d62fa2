"""The trees of many small sets of rows, grown node by node. They are those that `grow_rounds` gives.

A small node leaves most bins empty, so keeping whole histograms would cost more than its rows do. Here a node counts
only the columns that it has drawn, one at a time, and visits only the bins that its rows fill.
"""

from typing import NamedTuple

import numpy as np

from mql.kernels.boosting.model import COLUMN, CUT, LEAF, NODE_WIDTH, RIGHTS, Forest, Part, Settings, StackSettings
from mql.kernels.boosting.passes import differentiate, partition, start_tree
from mql.kernels.boosting.splits import (
    best_cut,
    best_subset,
    can_split,
    gain_of,
    is_drawn,
    leaf_value,
    limits_of,
    score_to_beat,
    set_sides,
    sort_buffer,
    units_of,
)
from mql.kernels.intrinsics import popcount
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array

# A node of fewer rows lists the bins that it fills. A larger one reads all those of a column.
_LISTED_ROWS = 64
# A node in the queue: its number as in a growing tree, its span of `Part.order`, and its packed sums.
_NUMBER, _START, _STOP, _SUMS = range(4)
_BINS = 256
_ONE = np.uint64(1)


class NodeBuffers(NamedTuple):
    # The nodes of a tree, level by level.
    queue: Array
    # The node that is being split, and the packed gradients of the rows that it learns from.
    node: Array
    words: Array
    # One column's histogram, which is all 0 between uses. Then the sums and the codes of the bins that are filled.
    bins: Array
    filled: Array
    filled_codes: Array
    categories: Array

    @staticmethod
    def of(depth: int, rows: int) -> "NodeBuffers":
        lengths = NODE_WIDTH, rows, _BINS, _BINS, _BINS
        node, words, bins, filled, codes = (np.zeros(length, np.int64) for length in lengths)
        return NodeBuffers(np.empty((2 << depth, 4), np.int64), node, words, bins, filled, codes, sort_buffer())


@kernel
def grow_sets(
    settings: StackSettings,
    rows: Part,
    bounds: Array,
    scores: Array,
    tasks: Array,
    totals: Array,
    forest: Forest,
    buffers: NodeBuffers,
    cancelled: Array,
) -> None:
    """Each task is a set, a first round and a number of rounds. It fills totals[task, round, output].

    Set s has the codes, targets and weights of `rows`, and the scores[output], from bounds[s] up to bounds[s + 1].
    The other arrays of `rows` are room for one set. The forest keeps as many trees as it has roots for.
    """
    kept, outputs = 0, len(scores)
    for task in range(len(tasks)):
        at = tasks[task, 0]
        start, stop = bounds[at], bounds[at + 1]
        own = Settings(
            settings.starts[at],
            settings.is_category[at],
            settings.is_regression,
            settings.sizes[at],
            settings.depth,
            settings.rate,
            settings.fewest_in_leaf[at],
            settings.penalty,
            settings.column_shares[at],
        )
        part = Part(
            rows.by_row,
            rows.by_column,
            rows.targets[start:stop],
            rows.weights[start:stop],
            rows.scores,
            rows.gradients,
            rows.packed[: stop - start],
            rows.order,
            rows.spare,
            rows.bounds,
            rows.histograms,
        )
        for output in range(outputs):
            _copy(scores[output][start:stop], part.scores[output], stop - start)
        for turn in range(tasks[task, 2]):
            differentiate(own, part, totals[task, turn])
            for output in range(outputs):
                if cancelled[0]:
                    return
                number, sums = (tasks[task, 1] + turn) * outputs + output, totals[task, turn, output]
                start_tree(own, part, part.gradients[output], sums)
                end = _grow_tree(own, part, start, output, sums, number, forest, forest.roots[kept], buffers)
                if kept + 1 < len(forest.roots):
                    kept += 1
                    forest.roots[kept] = end
        for output in range(outputs):
            _copy(part.scores[output], scores[output][start:stop], stop - start)


@inline
def _copy(source: Array, target: Array, size: int) -> None:
    for row in range(size):
        target[row] = source[row]


@helper
def _grow_tree(
    settings: Settings,
    part: Part,
    first_row: int,
    output: int,
    totals: Array,
    number: int,
    forest: Forest,
    root: int,
    buffers: NodeBuffers,
) -> int:
    """Write the tree with this number into the forest from `root` on, and add it to the scores. Gives its end."""
    queue, node, scores, total = buffers.queue, buffers.node, part.scores[output], 0
    for row in range(len(part.packed)):
        total += part.packed[row]
    units, place, count = units_of(settings, totals, total), 0, 1
    _enqueue(queue[0], 1, 0, len(part.packed), total)
    while place < count:
        at, start, stop, total = queue[place, _NUMBER], queue[place, _START], queue[place, _STOP], queue[place, _SUMS]
        rows, limits = part.order[start:stop], limits_of(units, total, stop - start)
        node[COLUMN], best, best_left = LEAF, score_to_beat(limits), 0
        size = _gather(part.packed, rows, part.spare, buffers.words) * can_split(limits) if at < len(queue) // 2 else 0
        for column in range(len(settings.is_category) if size else 0):
            if not is_drawn(number, at, column, settings.column_share):
                continue
            codes, is_category = part.by_column[column][first_row:], settings.is_category[column]
            bins = buffers.bins[: settings.starts[column + 1] - settings.starts[column]]
            for row in range(size):
                bins[codes[part.spare[row]]] += buffers.words[row]
            if is_category or size >= min(len(bins), _LISTED_ROWS):
                score, cut, left = (
                    best_subset(bins, limits, buffers.categories) if is_category else best_cut(bins, limits)
                )
                for code in range(len(bins)):
                    bins[code] = 0
            else:
                filled = _take_filled(bins, codes, part.spare[:size], buffers.filled, buffers.filled_codes)
                score, cut, left = best_cut(buffers.filled[:filled], limits)
                cut = buffers.filled_codes[abs(cut)] * (1 if cut > 0 else -1)
            if score > best:
                best, best_left, node[COLUMN] = score, left, column
                set_sides(node, cut, is_category, buffers.categories[0])

        here, value, is_split = root + place, np.float64(leaf_value(units, total)), node[COLUMN] >= 0
        forest.lefts[here], forest.values[here] = root + count if is_split else here, value
        forest.columns[here], forest.cuts[here] = node[COLUMN] * is_split, node[CUT] * is_split
        forest.gains[here] = gain_of(units, limits, best) if is_split else 0.0
        for word in range(4):
            forest.rights[here, word] = node[RIGHTS + word] * is_split
        if is_split:
            middle = start + partition(part.by_column[node[COLUMN]][first_row:], node, rows, part.spare)
            _enqueue(queue[count], 2 * at, start, middle, best_left)
            _enqueue(queue[count + 1], 2 * at + 1, middle, stop, total - best_left)
            count += 2
        else:
            for row in range(len(rows)):
                scores[rows[row]] += value
        place += 1
    return root + count


@inline
def _enqueue(entry: Array, number: int, start: int, stop: int, sums: int) -> None:
    entry[_NUMBER], entry[_START], entry[_STOP], entry[_SUMS] = number, start, stop, sums


@inline
def _gather(packed: Array, rows: Array, counted: Array, words: Array) -> int:
    """List the rows that add to a histogram, and what they add. Gives their number, or 0 if all add the same.

    Parting equal gradients never gains, since each leaf pays the penalty.
    """
    size, in_any, in_all = 0, 0, -1
    for place in range(len(rows)):
        word = packed[rows[place]]
        counted[size], words[size] = rows[place], word
        size += word != 0
        in_any |= word
        in_all &= word if word else -1
    return size if in_any != in_all else 0


@inline
def _take_filled(bins: Array, codes: Array, rows: Array, filled: Array, filled_codes: Array) -> int:
    """Move the bins of these rows to `filled`, in order and after that of missing values. Gives their number."""
    count = 0
    for word in range((len(bins) + 63) >> 6):
        bits = np.uint64(word == 0)
        for place in range(len(rows)):
            code = codes[rows[place]]
            bits |= np.uint64(code >> 6 == word) << np.uint64(code & 63)
        while bits:
            lowest = 64 * word + popcount(~bits & bits - _ONE)
            filled[count], filled_codes[count], bins[lowest] = bins[lowest], lowest, 0
            count += 1
            bits &= bits - _ONE
    return count
