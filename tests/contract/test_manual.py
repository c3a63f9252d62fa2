"""The manual and the specs name the same statements, clauses, options and methods."""

import re

import pytest

from mql.statements import registry
from tests.conftest import ROOT
from tests.contract.examples import label

PAGES = {page.name: page.read_text("utf-8") for page in sorted((ROOT / "docs").glob("*.md"))}
VERBS = {spec.opening.split()[0] for spec in registry.specs()}
# These are written inside a clause: PREDICTING CLASS y, GIVEN a AND b, DURING name ON expr.
WITHIN_CLAUSES = {"PREDICTING": {"CLASS", "VALUE"}, "GIVEN": {"AND"}, "DURING": {"ON"}}


def keywords(text):
    return set(re.findall(r"\b[A-Z][A-Z_]*\b", re.sub(r"'.*?'", "", text)))


def known_words(spec):
    words = keywords(" ".join([*spec.syntax, *spec.methods, *(option.name for option in spec.options)]))
    words |= {word for option in spec.options for word in option.form.choices}
    return words.union(*(WITHIN_CLAUSES.get(word, ()) for word in words))


def lines_of_syntax():
    """Those in a `text` block that begin as a statement does. One with a semicolon or a parameter is an example."""
    for name, text in PAGES.items():
        for block in re.findall(r"```text\n(.*?)```", text, re.S):
            lines = (line for line in block.splitlines() if line.partition(" ")[0] in VERBS)
            # The COPY of a query is DuckDB's, and has no spec.
            yield from ((name, line) for line in lines if not re.search(r"[;$]|^COPY \(", line))


def unknown_words(line):
    """For each statement that the line stands for, the line's keywords that its spec lacks."""
    if nested := re.search(r"(?<=AS )MINE .*|\(MINE .*\)", line):
        line = line.replace(nested[0], "")
    words = keywords(line)
    # MINE TREE | RULES stands for two statements.
    choice = re.match(r"\w+ (?:\[.*?\] )?(\w+(?: \| \w+)+)", line)
    nouns = set(choice[1].split(" | ")) if choice else set()
    for own in [words - (nouns - {noun}) for noun in nouns] or [words]:
        fitting = [spec for spec in registry.specs() if keywords(spec.opening) <= own]
        yield min((own - known_words(spec) for spec in fitting), key=len, default=own)


def test_lines_of_syntax_name_only_what_the_specs_have():
    lines = list(lines_of_syntax())
    assert len(lines) > 20
    assert not [(page, line, words) for page, line in lines for words in unknown_words(line) if words]
    assert list(unknown_words("MINE TREE | CLUSTERS FROM source [WITH DEPTH n]")).count({"DEPTH"}) == 1


@pytest.mark.parametrize("spec", registry.specs(), ids=label)
def test_each_statement_option_and_method_is_in_the_manual(spec):
    """An option that few statements have must be on a page that names the statement."""
    opening = r"\b.{0,50}\b".join(spec.opening.split())
    pages = " ".join(text for text in PAGES.values() if re.search(opening, text, re.I if "SET" in opening else 0))
    everywhere = " ".join(PAGES.values())
    assert pages or spec.opening.startswith("RESET ")
    for name in (*spec.methods, *(option.name for option in spec.options)):
        sharing = sum(name in known_words(other) for other in registry.specs())
        assert re.search(rf"\b{name}\b", everywhere if sharing > 3 else pages), name
