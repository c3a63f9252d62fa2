"""The guides agree with the grammar and the statements."""

import pytest

import mql
from mql import demo
from mql.errors import Source
from mql.plan.guides import GUIDES
from mql.shell.cursor import guides_for
from mql.statements import registry
from mql.syntax import grammar, unfinished
from mql.syntax.tokens import split_statements


@pytest.fixture(scope="module")
def db():
    with mql.connect() as interpreter:
        demo.load_demo(interpreter)
        yield interpreter


def test_every_statement_has_a_guide():
    rules = {(rule, "") for rules in registry._FAMILIES.values() for rule in rules}
    assert {(guide.rule, guide.decided_by) for guide in GUIDES} == rules | registry._DECIDED_BY_CLAUSE.keys()


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.title)
def test_the_example_runs_and_bears_the_guide_out(db, guide, folder):
    example = demo.example(guide)
    result = db.execute(f"EXPLAIN {example}" if "spark" in guide.rule else example)  # Spark may be absent.
    assert not list(folder.iterdir())
    assert set(guide.gives.split()) <= set(result.columns)
    assert len(result) or not guide.gives

    readings = [unfinished.read(tokens) for tokens in split_statements(Source(example))]
    (own,) = (reading for reading in readings if guides_for(reading.words)[:1] == [guide])
    assert {slot.words for slot in guide.clauses if slot.needed} <= set(own.words)
    assert {slot.words for slot in guide.clauses} <= set(grammar.spellings().values())
    assert bool(registry.options(guide)) == any(slot.takes == "options" for slot in guide.clauses)
    if guide.methods:
        with pytest.raises(mql.Error) as refusal:
            db.execute(f"{example.removesuffix(';').partition(' USING ')[0]} USING xyz")
        assert refusal.value.hint == f"write USING {', '.join(guide.methods)}"
