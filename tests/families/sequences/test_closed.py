"""Closed and maximal sequences by BIDE's checks, against those picked from all frequent patterns and the twin."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.families.sequences import search
from mql.kernels.sequences import prefixspan
from tests.families.sequences import twin
from tests.families.sequences.test_sequences import counted, events, groups

HIERARCHY = "USING HIERARCHY (VALUES ('a', 'bb'), ('c', 'bb'), ('d', 'x'), ('bb', 'x'))"
kinds = pytest.mark.parametrize("kind", ["CLOSED", "MAXIMAL"])
least_gaps = st.sampled_from([{}, {}, {"mingap": 2}])


def mined(db, statement, is_direct):
    def grow(*arguments, unless_redundant=False):
        if unless_redundant and is_direct:
            raise prefixspan.RedundancyError("forced", "")
        return prefixspan.grow(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "grow", grow)
        return db.execute(statement)


def variants(chance, width):
    """Groups that are much alike, so that many patterns are not closed."""

    def element():
        return set(chance.choices("abcd", k=chance.randint(1, width)))

    shared, change = [element() for _ in range(chance.randint(1, 5))], chance.choice([0.05, 0.2, 0.5])
    return [
        {2 * at: element() if chance.random() < change else items for at, items in enumerate(shared)}
        | {chance.randrange(-1, 10, 2): element() for _ in range(chance.randint(0, 2))}
        for _ in range(chance.randint(1, 16))
    ]


@kinds
@given(groups, least_gaps, st.integers(1, 3))
def test_the_direct_search_equals_the_twin(db, kind, groups, limits, count):
    found = mined(db, f"MINE {kind} SEQUENCES {events(db, groups, limits)} SUPPORT COUNT {count}", is_direct=True)
    assert counted(found) == twin.sequences(groups, count, kind, **limits)


@kinds
@given(st.integers(0, 10**6), least_gaps, st.sampled_from([(1, ""), (3, ""), (2, HIERARCHY)]), st.integers(1, 9))
def test_the_direct_search_equals_picking_from_all(db, kind, seed, limits, shape, top):
    chance, (width, method) = random.Random(seed), shape
    groups = variants(chance, width)
    statement = f"MINE {kind} SEQUENCES {method} {events(db, groups, limits)}"
    limited = f"{statement} SUPPORT COUNT {chance.randint(1, len(groups))}"
    direct, picked = (mined(db, limited, is_direct).fetchall() for is_direct in (True, False))
    assert direct == picked
    if kind == "CLOSED":
        assert db.execute(f"{statement} LIMIT {top}").fetchall()[: len(picked)] == picked[:top]


@pytest.mark.parametrize("ending", ["WITH SUPPORT 50%", "WITH SUPPORT 50% MINGAP 1", "LIMIT 1"])
@pytest.mark.parametrize(("time", "item"), [("t", "t"), ("t", "t % 20"), ("t // 10", "t"), ("0", "t")])
def test_a_shared_path_is_one_pattern_among_noise(db, ending, time, item):
    db.execute("SET max_patterns = 10")
    path = f"SELECT id, 2 * ({time}) AS t, {item} AS item FROM range(20) a(id), range(40) b(t)"
    noise = "SELECT id, hash(id, n) % 80, 100 + 10 * id + n FROM range(20) a(id), range(10) b(n)"
    for kind in ["CLOSED", "MAXIMAL"] if "SUPPORT" in ending else ["CLOSED"]:
        source = f"FROM ({path} UNION ALL {noise}) GROUP BY id SEQUENCE BY t"
        ((sequence, count, _),) = db.execute(f"MINE {kind} SEQUENCES {source} {ending}").fetchall()
        assert (sum(map(len, sequence)), count) == (40, 20)


def test_the_hint_says_when_all_frequent_patterns_count(db):
    db.execute("SET max_patterns = 1000")
    source = "OF t AS item FROM range(2) a(id), range(60) b(t) GROUP BY id SEQUENCE BY t"
    with pytest.raises(mql.Error, match="max_patterns") as caught:
        db.execute(f"MINE MAXIMAL SEQUENCES {source} WITH SUPPORT 1 MAXGAP 9")
    assert caught.value.hint == (
        "under these limits on gaps, maximal sequences are picked from all the frequent ones; "
        "ask for less: a higher SUPPORT; or SET max_patterns higher"
    )
