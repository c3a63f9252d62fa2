from contextlib import closing
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mql.kernels.job import Job
from mql.kernels.networks.exact import exact_search
from mql.kernels.networks.inference import Elimination
from mql.kernels.networks.model import Cases, Knowledge, Network, doubtful_edges, structure_of, unoriented
from mql.kernels.networks.scores import Scorer
from mql.kernels.networks.search import local_search
from tests.families.networks import twin

SEEDS, SCORES = st.integers(0, 10**6), st.sampled_from(["BIC", "BDEU"])


@pytest.fixture(scope="module")
def job():
    with closing(Job(2, 10**7, 2**30)) as job:
        yield job


def random_network(random, size, density=0.5, least_values=1, zeros=0.0):
    pairs = combinations(random.permutation(size).tolist(), 2)
    parents = structure_of([pair for pair in pairs if random.random() < density], size)
    sizes, tables = random.integers(least_values, 4, size), []
    for child, family in enumerate(parents):
        weights = random.random(sizes[[*family, child]]) ** 3 + 0.01
        weights[..., 1:] *= random.random(weights[..., 1:].shape) >= zeros
        tables.append(weights / weights.sum(axis=-1, keepdims=True))
    return Network(parents, tables)


def sample(random, network, rows):
    codes, left = np.zeros((len(network.parents), rows), np.int32), set(range(len(network.parents)))
    while left:
        child = min(v for v in left if left.isdisjoint(network.parents[v]))
        bounds = network.tables[child][tuple(codes[list(network.parents[child])])].cumsum(axis=-1)[..., :-1]
        codes[child] = (random.random((rows, 1)) > bounds).sum(axis=-1)
        left.remove(child)
    return Cases(codes, [table.shape[-1] for table in network.tables])


def knowledge_of(random, structure):
    """Some of what is true of the structure."""
    own, size = twin.edges(structure), len(structure)
    required = frozenset(edge for edge in sorted(own) if random.random() < 0.2)
    absent = [(a, b) for a in range(size) for b in range(size) if (a, b) not in own]
    return Knowledge(size, required, frozenset(edge for edge in absent if random.random() < 0.15))


@given(SEEDS, st.sampled_from([1, 3, 50, 2500]), SCORES)
def test_scores_are_those_of_the_textbook(job, seed, rows, score):
    random = np.random.default_rng(seed)
    network = random_network(random, 6, 0.8)
    cases = sample(random, network, rows)
    expected = [
        twin.family_score(cases.codes.T.tolist(), cases.sizes, *family, score) for family in enumerate(network.parents)
    ]
    assert Scorer(job, cases, score).scores(enumerate(network.parents)) == pytest.approx(expected, abs=1e-6)


@given(SEEDS, st.integers(1, 4), st.integers(0, 3), SCORES)
def test_exact_search_finds_the_best_of_all_structures(job, seed, size, most, score):
    random = np.random.default_rng(seed)
    network = random_network(random, size, 0.7)
    cases, knowledge = sample(random, network, 150), knowledge_of(random, network.parents)
    knowledge = knowledge._replace(most_parents=max(most, *map(len, structure_of(knowledge.required, size))))
    found, rows = exact_search(Scorer(job, cases, score), knowledge), cases.codes.T.tolist()
    assert twin.is_acyclic(found) and twin.obeys(found, knowledge)
    assert twin.total_score(rows, cases.sizes, found, score) == pytest.approx(
        twin.best_score(rows, cases.sizes, knowledge, score), abs=1e-5
    )


@pytest.mark.parametrize("seed", range(10))
def test_local_search_obeys_and_comes_close_to_the_best(job, seed):
    random = np.random.default_rng(seed)
    network = random_network(random, 12, 0.25, least_values=2)
    scorer, knowledge = Scorer(job, sample(random, network, 2000), "BIC"), knowledge_of(random, network.parents)
    knowledge = knowledge._replace(most_parents=4)
    found, best = local_search(scorer, knowledge, seed), exact_search(scorer, knowledge)
    assert twin.is_acyclic(found) and twin.obeys(found, knowledge)
    assert sum(scorer.scores(enumerate(found))) == pytest.approx(sum(scorer.scores(enumerate(best))), rel=1e-3)


@given(SEEDS, st.integers(1, 6), st.sampled_from([0, 0.5]))
def test_inference_agrees_with_the_joint_distribution(seed, size, zeros):
    random = np.random.default_rng(seed)
    network, roles = random_network(random, size, zeros=zeros), random.integers(4, size=size)
    seen, chosen = (
        {v: int(random.integers(network.tables[v].shape[-1])) for v in range(size) if roles[v] == role}
        for role in (0, 1)
    )
    for target in range(size):
        found, expected = (
            Elimination(network, target, seen, chosen).distribution(),
            twin.distribution(network, target, seen, chosen),
        )
        assert found is None if expected is None else found == pytest.approx(expected)


def test_very_unlikely_evidence_is_not_impossible():
    network = Network([(), *[(0,)] * 199], [np.array([0.25, 0.75]), *[np.array([[1e-9, 1 - 1e-9]] * 2)] * 199])
    assert Elimination(network, 0, dict.fromkeys(range(1, 200), 0), {}).distribution() == pytest.approx([0.25, 0.75])


@given(SEEDS, st.sampled_from([0.4, 0.6, 0.8]))
def test_loose_edges_are_those_that_an_equivalent_network_turns(seed, density):
    random = np.random.default_rng(seed)
    parents = random_network(random, 5, density).parents
    knowledge = knowledge_of(random, parents)
    rivals = [twin.edges(other) for other in twin.equivalents(parents) if twin.obeys(other, knowledge)]
    assert unoriented(parents, knowledge) == twin.edges(parents) - set.intersection(*rivals)


@given(SEEDS, st.integers(1, 2), st.integers(0, 1))
def test_an_answer_without_doubts_holds_in_every_equivalent_network(seed, settings, observations):
    random = np.random.default_rng(seed)
    network = random_network(random, 5, 0.4, least_values=2)
    chosen, seen = dict.fromkeys(range(settings), 0), dict.fromkeys(range(2, 2 + observations), 0)
    if doubtful_edges(network.parents, unoriented(network.parents, Knowledge(5)), [4], seen, chosen):
        return
    joint = np.reshape(list(twin.joint(network, {}).values()), [table.shape[-1] for table in network.tables])
    for parents in twin.equivalents(network.parents):
        margins = [np.einsum(joint, range(5), [*family, child]) for child, family in enumerate(parents)]
        rival = Network(parents, [margin / margin.sum(axis=-1, keepdims=True) for margin in margins])
        assert twin.distribution(rival, 4, seen, chosen) == pytest.approx(twin.distribution(network, 4, seen, chosen))
