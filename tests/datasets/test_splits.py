from collections import Counter
from itertools import islice

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from polytoken.datasets.sampling import batches, shuffled_epochs
from polytoken.datasets.splits import hold_out


def test_each_class_gives_a_tenth_to_each_split():
    labels = ["a"] * 100 + ["b"] * 20 + ["rare"] * 2
    splits = hold_out(np.full(122, "train"), ["valid", "test"], {row: row for row in range(122)}, labels, seed=0)
    held = Counter(pair for pair in zip(splits, labels, strict=True) if pair[0] != "train")
    assert held == {("valid", "a"): 10, ("test", "a"): 10, ("valid", "b"): 2, ("test", "b"): 2}


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=1, max_size=200), st.integers(0, 9))
def test_no_group_is_divided_and_every_class_trains(rows, seed):
    groups, labels = zip(*rows, strict=True)
    splits = hold_out(np.full(len(rows), "train"), ["valid", "test"], dict(enumerate(groups)), labels, seed)
    assert len(set(zip(groups, splits, strict=True))) == len(set(groups))
    assert {label for label, split in zip(labels, splits, strict=True) if split == "train"} == set(labels)


@given(st.lists(st.integers(1, 30)))
def test_batches_keep_every_item_and_both_limits(sizes):
    cut = list(batches(sizes, int, 4, 20))
    assert [size for batch in cut for size in batch] == sizes
    assert all(len(batch) == 1 or (len(batch) <= 4 and sum(batch) <= 20) for batch in cut)


def test_each_epoch_has_every_item_in_a_new_order():
    first, second = np.reshape(list(islice(shuffled_epochs(range(20), seed=1), 40)), (2, 20)).tolist()
    assert sorted(first) == sorted(second) == list(range(20))
    assert first != second


def test_many_small_classes_fill_both_splits():
    labels = [row // 4 for row in range(240)]
    splits = hold_out(np.full(240, "train"), ["valid", "test"], {row: row for row in range(240)}, labels, seed=0)
    assert Counter(splits.tolist()) == {"train": 192, "valid": 24, "test": 24}
