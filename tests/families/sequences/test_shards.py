"""Sequences mined in shards against the same statements in memory."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.families.associations.test_shards import assert_same_in_shards, few, ways
from tests.families.sequences import test_sequences as sequences


@pytest.mark.parametrize("kind", ["SEQUENCES", "CLOSED SEQUENCES", "RULES"])
@given(
    st.lists(sequences.group, min_size=2, max_size=12),
    sequences.limits,
    st.sampled_from(["SUPPORT COUNT 1", "SUPPORT COUNT 3", "SUPPORT COUNT 5", "LIMIT 3", "LIMIT 20"]),
    st.just("true") | sequences.terms,
    ways,
    st.booleans(),
)
@few
def test_sequences(db, kind, groups, limits, threshold, having, way, is_plain):
    if is_plain:  # Then the earliest occurrence suffices.
        groups, limits = [{time: {min(items)} for time, items in group.items()} for group in groups], {}
    clauses = f"{sequences.events(db, groups, limits)} {threshold} HAVING {'true' if kind == 'RULES' else having}"
    assert_same_in_shards(db, f"MINE {kind} {clauses}", 50 * sum(map(len, groups)), way)
