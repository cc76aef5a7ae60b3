from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hod_edge.search.selection import select_rows


@given(st.lists(st.sampled_from("aaaaabbc"), min_size=1, max_size=60), st.integers(1, 70))
def test_classes_share_the_bank_equally_whatever_their_order(labels, limit):
    labels = np.array(labels)
    hashes = np.random.default_rng(0).permutation(len(labels)).astype(np.uint64)
    rows = select_rows(labels, hashes, limit)
    assert len(set(rows)) == len(rows) == min(limit, len(labels))
    kept = Counter(labels[rows])
    for label, had in Counter(labels).items():
        assert kept[label] == had or kept[label] >= max(kept.values()) - 1
    assert set(hashes[::-1][select_rows(labels[::-1], hashes[::-1], limit)]) == set(hashes[rows])
