"""The kernels against plain loops, and many sets at once against each alone."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mql.families.prediction_rules.model import Matcher
from mql.families.prediction_rules.operator import MinePredictionRules
from mql.kernels.job import Job
from mql.mining.supervised.conditions import Among, Range, conjunction_sql, number_literal, number_literals
from mql.mining.supervised.conjunctions import Conjunctions
from mql.mining.supervised.examples import TrainingSet
from mql.mining.supervised.schema import Attribute, Schema
from mql.mining.supervised.stacks import stacks
from tests.families.prediction_rules import twin

SCHEMA = Schema(
    [
        Attribute("x", "float", '"{x}"'),
        Attribute("day", "date", "day"),
        Attribute("kind", "text", "kind", pa.array(["", "a, b", "it's", "z"])),
        Attribute("flag", "boolean", "flag", pa.array(["false", "true"])),
    ],
    None,
)
BOUNDS = [-math.inf, -3.0, 0.0, 2.0, math.inf]
TASKS = [
    ("CLASS y", "DEPTH 5"),
    ("y > 2", "CONFIDENCE 0.9 SUPPORT 0.1 BEAM 2"),
    ("VALUE y * pow(1e30, shop % 5)", "DEPTH 3"),
    ("VALUE y + coalesce(a, 0)", "RMSE 0.8 SUPPORT COUNT 4"),
]


def ranges_of(attribute):
    return st.builds(
        Range, st.just(attribute), st.sampled_from([None, *BOUNDS]), st.sampled_from(BOUNDS), st.booleans()
    )


def lists_of(attribute, count):
    return st.builds(Among, st.just(attribute), st.frozensets(st.integers(0, count - 1)), st.booleans())


terms = st.one_of(ranges_of(0), ranges_of(1), lists_of(2, 4), lists_of(3, 2))
rule_lists = st.lists(st.lists(terms, max_size=4, unique_by=lambda term: term.attribute), max_size=6)


def as_arrays(rules):
    flat = [term for rule in rules for term in rule]
    listed = [sorted(getattr(term, "categories", ())) for term in flat]
    return Conjunctions(
        np.array(list(map(len, rules)), np.int64),
        np.array([term.attribute for term in flat], np.int64),
        *(np.array([getattr(term, end, None) for term in flat], float) for end in ("low", "high")),
        np.array([term.with_missing for term in flat], bool),
        np.array(list(map(len, listed)), np.int64),
        np.array([category for own in listed for category in own], np.int64),
    )


def shops(seed):
    """They differ in size, categories and classes. One has more values than bins, and one has no category."""
    random = np.random.default_rng(seed)
    shop = np.repeat(np.arange(14), [1, 2, 5, 64, 65, 1100, 1200, *random.integers(6, 130, 7)])
    size = len(shop)
    a, c = random.normal(size=size), random.integers(0, 3 + 4 * (shop % 7), size) + shop
    odd = random.choice([math.nan, math.inf, -math.inf, -0.0, 0.0, 1.0], size)
    return pa.table(
        {
            "shop": shop,
            "a": pa.array(a, mask=random.random(size) < 0.03 * (shop % 3)),
            "c": pa.array([f"c{code}" for code in c], mask=(random.random(size) < 0.1 * (shop % 2)) | (shop == 8)),
            "odd": odd,
            "y": (a > 0) + 2 * (c % 3 == 0) + (odd > 0) * (shop % 2) + (random.random(size) < 0.1) + shop % 3,
        }
    )


@given(st.lists(st.floats(allow_nan=False) | st.decimals(-(10**9), 10**9, places=7).map(float)))
def test_numbers_are_spelt_together_as_each_is_alone(numbers):
    assert number_literals(np.array(numbers)).to_pylist() == list(map(number_literal, numbers))


@given(rule_lists)
def test_conditions_are_written_together_as_each_is_alone(rules):
    assert as_arrays(rules).sql(SCHEMA).to_pylist() == [conjunction_sql(SCHEMA, rule) for rule in rules]


@given(rule_lists, st.integers(0, 999))
def test_each_row_gets_the_first_rule_of_its_set_that_it_meets(rules, seed):
    random, conditions = np.random.default_rng(seed), as_arrays(rules)
    sets, owners = (np.sort(random.integers(0, 3, size)) for size in (len(rules), 30))
    values = np.vstack([random.choice([math.nan, *own], (2, 30)) for own in (BOUNDS, range(6))])
    first = Matcher(conditions, sets, 3).first(Job(1, 1, math.inf), values, owners.searchsorted(np.arange(4)))
    assert first.tolist() == [twin.first_match(conditions, sets, *row) for row in zip(owners, values.T, strict=True)]


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([0.5, 0.8, 1]), st.integers(1, 4), st.integers(1, 3))
def test_the_search_finds_the_rules_that_the_twin_does(db, seed, confidence, depth, width):
    """The twin neither bins nor prunes."""
    random = np.random.default_rng(seed)
    values = random.integers(0, 6, (3, 70))
    targets = ((values[0] > 2) ^ (values[1] % 5 > 1) ^ (random.random(70) < 0.1)).astype(int)
    db.register("t", pa.table({"id": np.arange(70), **dict(zip("abc", values, strict=True)), "y": targets}))
    options = f"SUPPORT COUNT 4 CONFIDENCE {confidence} DEPTH {depth} BEAM {width}"
    rules = db.execute(f"MINE RULES PREDICTING CLASS y OF a, b, c FROM t WITH {options}").fetchall()
    found = [(rule[1], {at for (at,) in db.execute(f"SELECT id FROM t WHERE {rule[0]}").fetchall()}) for rule in rules]
    each = [
        (label, rows, sum(targets[at] == label for at in rows))
        for label in (0, 1)
        for rows in twin.rule_list(values.tolist(), (targets == label).tolist(), 4, confidence, depth, width)
    ]
    wanted, taken = [], set()
    for label, rows, _ in sorted(each, key=lambda rule: (-rule[2] / len(rule[1]), -rule[2])):
        if any(targets[at] == label for at in rows - taken):
            wanted.append((label, rows))
            taken |= rows
    assert found == wanted or (not wanted and len(found) == 1)


@pytest.mark.parametrize(("target", "options"), TASKS)
def test_stacked_partitions_have_the_rules_that_each_has_alone(db, target, options):
    db.register("t", shops(1))
    statement = f"MINE RULES PREDICTING {target} OF a, c, odd FROM t {{}} WITH {options}"
    together = db.execute(statement.format("PARTITION BY shop")).fetchall()
    alone = [(at, *rule) for at in range(14) for rule in db.execute(statement.format(f"WHERE shop = {at}")).fetchall()]
    assert len(together) > 14
    assert together == alone


@pytest.mark.parametrize("memory", [math.inf, 1e6])
@pytest.mark.parametrize(("target", "options"), TASKS)
def test_a_stack_of_folds_predicts_as_each_does_alone(db, monkeypatch, target, options, memory):
    compared, found = [], MinePredictionRules.found

    def by_row(predictions, rows):
        outputs, winners, places = predictions
        return [outputs[rows]] if places is None else [outputs[places[rows]], winners[places[rows]]]

    def compare(operator):
        site, (partitions, examples) = operator.context.workspace, operator.input.read()
        job = Job(1, 1, memory)
        for _, stack in stacks(examples, np.diff(partitions.bounds)):
            if not len(large := np.flatnonzero(stack.sizes >= 2)):
                continue
            others, held, _ = stack.only(large).splits(5, 0)
            together = operator.stack_learner()(job, others).predict(job, held.values, held.bounds)
            for at in range(0, len(others), 3):
                alone = operator.fold_learner()(site.job, TrainingSet.of(site, others.examples(at)))
                wanted = by_row(alone.predict(site.job, held.examples(at).values), slice(None))
                np.testing.assert_equal(by_row(together, slice(*held.bounds[at : at + 2])), wanted)
                compared.append(at)
        job.close()
        return found(operator)

    monkeypatch.setattr(MinePredictionRules, "found", compare)
    db.register("t", shops(2))
    db.execute(f"MINE RULES PREDICTING {target} OF a, c, odd FROM t PARTITION BY shop WITH {options}").fetchall()
    assert len(compared) > 20
