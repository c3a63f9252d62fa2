"""The specs agree with the grammar and the statements."""

import re

import pytest

import mql
from mql import demo
from mql.errors import SourceText
from mql.shell.cursor import specs_for
from mql.statements import registry
from mql.syntax import grammar, unfinished
from mql.syntax.tokens import split_statements


@pytest.fixture(scope="module")
def db():
    with mql.connect() as interpreter:
        demo.load_demo(interpreter)
        yield interpreter


def test_every_statement_has_a_spec():
    rules = re.findall(r"(?m)^(?:\?|%extend )(?:statement|query):(.*(?:\n +\|.*)*)", grammar.grammar_text())
    assert {spec.rule for spec in registry.specs()} == set(re.findall(r"\w+", " ".join(rules))) - {"query"}


@pytest.mark.parametrize("spec", registry.specs(), ids=lambda spec: spec.title)
def test_the_example_runs_and_bears_the_spec_out(db, spec, folder):
    example = demo.example(spec)
    result = db.execute(f"EXPLAIN {example}" if "spark" in spec.rule else example)  # Spark may be absent.
    assert not list(folder.iterdir())
    assert {column.name for column in spec.columns} <= set(result.columns)
    assert len(result) or not spec.columns

    readings = [unfinished.read(tokens) for tokens in split_statements(SourceText(example))]
    (own,) = (reading for reading in readings if specs_for(reading.words)[:1] == [spec])
    assert {slot.words for slot in spec.clauses if slot.needed} <= set(own.words)
    assert {slot.words for slot in spec.clauses} <= set(grammar.spellings().values())
    assert bool(spec.options) == any(slot.takes == "options" for slot in spec.clauses)
    if spec.methods:
        with pytest.raises(mql.Error) as refusal:
            db.execute(f"{example.removesuffix(';').partition(' USING ')[0]} USING xyz")
        assert refusal.value.hint == f"write USING {', '.join(spec.methods)}"
