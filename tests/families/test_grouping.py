import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mql.kernels.grouping import EqualHashes


@given(st.lists(st.integers(0, 5) | st.integers(0, 2**64 - 1), max_size=60))
def test_equal_hashes_are_those_that_a_list_finds(hashes):
    found = EqualHashes.of(np.array(hashes, np.uint64))
    assert found.firsts.tolist() == list(map(hashes.index, hashes))
    assert found.numbers.tolist() == [hashes[:at].count(one) for at, one in enumerate(hashes)]
    assert found.counts.tolist() == [hashes.count(one) * (hashes.index(one) == at) for at, one in enumerate(hashes)]
