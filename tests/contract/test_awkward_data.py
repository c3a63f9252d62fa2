"""Every statement, with every shared clause, on awkward data gives a right answer or an expected error.

A seeded selection of the grid runs by default, and all of it with `--whole-grid`.
"""

import random

import pytest

import mql
from tests.contract.awkward.relations import RELATIONS, Trial, renamed, retyped
from tests.contract.awkward.statements import STATEMENTS
from tests.contract.awkward.tables import ERRORS, NAMES, PLAIN, TABLES, TYPES

TRIALS = [
    *((table, relation, ()) for table in TABLES for relation in RELATIONS),
    *(("plain", renamed, (scheme, variant)) for scheme in NAMES for variant in ("alone", "with clauses", "plotted")),
    *(("plain", retyped, (kind,)) for kind in TYPES),
]


def pytest_generate_tests(metafunc):
    each = len(TRIALS) if metafunc.config.getoption("--whole-grid") else 1
    cases = [
        pytest.param(statement, *trial, id="-".join([str(number), trial[0], trial[1].__name__, *trial[2]]))
        for number, statement in enumerate(STATEMENTS)
        for trial in random.Random(statement).sample(TRIALS, each)
    ]
    metafunc.parametrize(("statement", "table", "relation", "arguments"), cases)


@pytest.fixture(scope="module")
def prepared():
    with mql.connect() as db:
        db.execute(f"SET threads = 1; CREATE TABLE plain AS {PLAIN}; CREATE CALENDAR early AS day(date) < 5")
        yield db


def test_two_ways_to_ask_agree(prepared, folder, statement, table, relation, arguments):
    prepared.execute(f"CREATE OR REPLACE TABLE t AS {TABLES[table]}")
    relation(Trial(prepared, ERRORS.get(table, [])), statement, *arguments)
