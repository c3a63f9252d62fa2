"""The beam search of CN2 (Clark and Niblett, 1989), which finds the best rule by adding one test at a time."""

import math
from typing import Any

import numpy as np

from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array
from mql.kernels.prediction_rules.cuts import find_cuts
from mql.kernels.prediction_rules.figures import mean_and_rmse
from mql.kernels.prediction_rules.masks import (
    apply_rule,
    apply_test,
    copy_rule,
    copy_test,
    is_same_rule,
    is_same_test,
    lowest_bit,
    merge_tests,
    write_test,
)
from mql.kernels.prediction_rules.model import (
    BEST,
    COUNT,
    FIRST_OF_BEAM,
    GAIN,
    PARENT,
    PUREST,
    PURITY,
    RIGHT,
    TESTS,
    TRIED,
    UNREVISED,
    WORTH,
    Beam,
    BinnedRows,
    RuleHistogram,
)

# Each test must raise a rule's worth by 2%, which keeps out those that only fit noise.
_PENALTIES = np.array([1.02**tests for tests in range(64)])
_MOST_REVISIONS = 3
# The cuts of highest worth that are tried, since one may fail the exact check.
_WORTHIEST = 2


@kernel
def search_each(
    goals: Array,
    data: BinnedRows,
    histogram: RuleHistogram,
    beam: Beam,
    found: Array,
    is_covered: Array,
    cancelled: Array,
) -> None:
    """For each goal, find the worthiest rule, or else the purest if that matters, and mark the rows that it covers."""
    rules, covers, ranking, rows = beam.rules, beam.covers, beam.ranking, beam.rows
    # Constants are cast, or numba would compile a helper again for each that it is given.
    depth, by_purity, purest = rules.shape[1] - 1, np.int64(PURITY), np.int64(PUREST)
    for number in range(len(goals)):
        goal, parents = goals[number], np.int64(1)
        for at in range(ranking.size):
            ranking[at & 1, at >> 1] = FIRST_OF_BEAM + at
        rules[BEST, 0, TESTS] = rules[PUREST, 0, TESTS] = rules[FIRST_OF_BEAM, 0, TESTS] = 0
        rules[FIRST_OF_BEAM, 0, RIGHT], beam.gains[FIRST_OF_BEAM] = goal.size, 0.0
        # After the levels of the beam, each further step is a revision.
        for step in range(depth + _MOST_REVISIONS):
            level, to_beat, children = ranking[step & 1], goal.to_beat, np.int64(0)
            is_revision, has_children, is_hopeful = step >= depth, step < depth - 1, False
            if is_revision:
                copy_rule(rules[BEST], rules[UNREVISED])
                parents = rules[BEST, 0, TESTS]
            for at in range(parents if has_children else 0):
                is_hopeful |= _is_hopeful(goal, rules[level[at]])
            for at in range(parents):
                slot = FIRST_OF_BEAM if is_revision else level[at]
                rule = rules[slot]
                # A hopeless rule's children still take places in the beam, unless all are hopeless.
                if is_revision:
                    is_wanted = _drop_test(rules[BEST], rules[UNREVISED, at + 1], rule)
                else:
                    is_wanted = is_hopeful or _is_hopeful(goal, rule)
                if not is_wanted:
                    continue
                if is_revision or step == 0:
                    count = apply_rule(goal, data.bins, rule, covers[slot], rows)
                else:
                    count = apply_test(goal, data.bins, rule[step], covers[rule[0, PARENT]], covers[slot], rows)
                worth = find_cuts(goal, data, rows[:count], histogram, has_children, beam.spare, cancelled)
                if cancelled[0]:
                    return
                _offer(goal, data, histogram, beam, slot, count, worth)
                purity = _add_best_cut(goal, data, histogram, by_purity, goal.purest, rules, slot, purest)
                goal.purest = max(goal.purest, purity)
                if has_children:
                    children = _add_children(goal, data, histogram, beam, slot, ranking[~step & 1], children)
            if is_revision and goal.to_beat == to_beat:
                break
            parents = children
        if goal.to_beat or goal.purest < math.inf:
            rule = rules[BEST if goal.to_beat else PUREST]
            merge_tests(rule, found[number])
            for at in range(apply_rule(goal, data.bins, rule, covers[TRIED], rows)):
                is_covered[rows[at]] = True


@helper
def _offer(
    goal: Any, data: BinnedRows, histogram: RuleHistogram, beam: Beam, slot: int, count: int, worth: float
) -> None:
    """Make a rule of so many rows the best if it is, and then the same with one more test."""
    rules, covers, tried = beam.rules, beam.covers, np.int64(slot)
    for attempt in range(1 + _WORTHIEST):
        tests = rules[slot, 0, TESTS] + (attempt > 0)
        if attempt:
            tried = np.int64(TRIED)
            worth = _add_best_cut(goal, data, histogram, np.int64(WORTH), goal.to_beat, rules, slot, tried)
        if not _would_win(goal, worth, tests):
            continue
        if goal.is_regression:  # Only here does a histogram round.
            if attempt:
                count = apply_test(goal, data.bins, rules[tried, tests], covers[slot], covers[tried], beam.rows)
            if _rmse(goal, data.ordered, data.ranks, beam.rows[:count], covers[TRIED], beam.spare) > goal.most_rmse:
                continue
        copy_rule(rules[tried], rules[BEST])
        goal.to_beat, goal.purest = worth / _PENALTIES[tests], math.inf


@helper
def _add_children(
    goal: Any, data: BinnedRows, histogram: RuleHistogram, beam: Beam, slot: int, ranking: Array, count: Any
) -> Any:
    """Rank a rule's most promising children among so many others, and count those that are kept."""
    width, gains = len(ranking) - 1, beam.gains
    for _ in range(width):
        child = ranking[count]
        gain = _add_best_cut(goal, data, histogram, np.int64(GAIN), -math.inf, beam.rules, slot, child)
        gains[child] = gains[slot] + gain
        if not gains[child] > (gains[ranking[width - 1]] if count == width else -math.inf):
            break
        merge_tests(beam.rules[child], beam.merged[child])
        count = min(_rank(ranking, count, beam.merged, gains), width)
    return count


@inline
def _would_win(goal: Any, worth: float, tests: int) -> bool:
    return bool(worth > goal.least_worth * (1 + tests) and worth / _PENALTIES[tests] > goal.to_beat)


@helper
def _is_hopeful(goal: Any, rule: Array) -> bool:
    """Whether it or a narrower rule could matter. At best, that one is pure and loses no row that this gets right."""
    right = rule[0, RIGHT]
    # The last term allows for rounding.
    most = right * -goal.break_even if goal.is_regression else right * (1 - goal.break_even) + 1e-6
    return bool(goal.purest < math.inf or _would_win(goal, most, rule[0, TESTS]))


@helper
def _drop_test(rule: Array, test: Array, others: Array) -> bool:
    """An early test was chosen without knowing the later ones, so it may be dropped or replaced.

    Gives whether the other tests make a rule that is yet to be narrowed.
    """
    count, tests = 0, rule[0, TESTS]
    for at in range(1, tests + 1):
        if not is_same_test(rule[at], test):
            count += 1
            copy_test(rule[at], others[count])
        elif at == tests == count + 1 and rule[0, PARENT] >= 0:
            return False
    others[0, TESTS], others[0, PARENT] = count, -1
    return bool(0 < count < tests)


@helper
def _add_best_cut(
    goal: Any,
    data: BinnedRows,
    histogram: RuleHistogram,
    merit: Any,
    floor: float,
    rules: Array,
    slot: int,
    target: Any,
) -> float:
    """Use up the cut of highest merit, and give its score. If that is above the floor, `target` gets the child."""
    cuts, attribute = histogram.cuts[merit], np.int64(0)
    for at in range(1, len(cuts)):
        if cuts[at].score > cuts[attribute].score:
            attribute = np.int64(at)
    cut, child = cuts[attribute], rules[target]
    score: float = cut.score
    if score > floor:
        start, end = data.starts[goal.set, attribute], data.starts[goal.set, attribute + 1]
        copy_rule(rules[slot], child)
        child[0, TESTS], child[0, PARENT], child[0, RIGHT], cut.score = child[0, TESTS] + 1, slot, cut.right, -math.inf
        present, has_missing = histogram.present[start:end], histogram.figures[start, COUNT] > 0
        write_test(child[child[0, TESTS]], attribute, data.is_category[attribute], cut, present, has_missing)
    return score


@helper
def _rank(ranking: Array, count: int, merged: Array, gains: Array) -> int:
    """Move the slot after the `count` ranked ones to its place, and count them again. Of equal rules, one stays."""
    slot, hole = ranking[count], 0
    while hole < count and not is_same_rule(merged[ranking[hole]], merged[slot]):
        hole += 1
    if hole < count and gains[ranking[hole]] >= gains[slot]:
        return count
    ranking[count] = ranking[hole]
    count += hole == count
    while hole and gains[ranking[hole - 1]] < gains[slot]:
        ranking[hole] = ranking[hole - 1]
        hole -= 1
    ranking[hole] = slot
    return count


@helper
def _rmse(goal: Any, ordered: Array, ranks: Array, rows: Array, marks: Array, spare: Array) -> float:
    """As the result shows it. The rows' targets are sorted by marking their ranks."""
    words, count = (goal.size + 63) >> 6, 0
    for word in range(words):
        marks[word] = 0
    for row in rows:
        rank = ranks[row] - goal.first_row
        marks[rank >> 6] |= 1 << (rank & 63)
    for word in range(words):
        bits = marks[word]
        while bits:
            spare[count] = ordered[goal.first_row + 64 * word + lowest_bit(bits)]
            count, bits = count + 1, bits & (bits - 1)
    return mean_and_rmse(spare[:count])[1]
