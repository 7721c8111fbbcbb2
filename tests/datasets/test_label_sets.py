import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polytoken.datasets.tables import read_table
from polytoken.datasets.targets import read_target
from polytoken.datasets.token_labels import tally


def column(cells, task=None, elements=None):
    return read_target(read_table({"y": cells}), "y", task, np.ones(len(cells), bool), elements)


@pytest.mark.parametrize(
    "cells",
    [
        ["red", "red;big", "big", "none", None],
        ["red", "Red | big | ", "big", "None", " "],
        ["red", "red, big", "big", "none", "n/a"],
        ["['red']", '["red", "big"]', "big", "[]", None],
        ["['red']", "['red' 'big']", "('big',)", "[]", None],
        ["{red}", "{red,big}", "[big]", "{}", None],
        [["red"], ("red", "big", "red"), {"big"}, [], None],
    ],
)
def test_every_way_to_write_sets_gives_the_same_ones(cells):
    assert column(cells).labels == [("red",), ("red", "big"), ("big",), (), None]


def test_indicator_vectors_name_their_places():
    assert column([np.array([1, 0, 1]), [0, 0, 0], "[0, 1, 0]"]).labels == [(0, 2), (), (1,)]


@pytest.mark.parametrize(
    ("cells", "task"),
    [
        (["Nuts, salted", "Nuts, plain", "Nuts"] * 3, "classification"),
        (["1,5", "1", "5", "2,25"], "regression"),
        ([*(f"{a},{b}" for a in range(1, 8) for b in range(1, 8)), "<0,1", "<0,5", "<1,1", "<1,5"], "regression"),
        ([0.5, 1.5, 2.25, "[12]"], "regression"),
        (["[0, 10]", "(10, 20]", "(20, 30]"] * 3, "classification"),
        ([f"{a}, {b}" for a in ("Married", "Single", "Widowed") for b in ("male", "female")], "classification"),
        (["1;2", "2;10", "10", 1, "2"], "multilabel"),
        (["[unknown]", "known"] * 3, "classification"),
    ],
)
def test_a_comma_or_a_bracket_alone_makes_no_set(cells, task):
    assert column(cells).task == task


def test_the_task_overrides_what_the_cells_suggest():
    assert column(["a", "a;b", "b"], "classification").labels == ["a", "a;b", "b"]
    assert column(["a;b", "c;d"], "multilabel").labels == [("a", "b"), ("c", "d")]
    assert column(["a b", "c"], "multilabel").labels == [("a", "b"), ("c",)]
    assert column(["1,0,0", "0,1,1"], "multilabel").labels == [(0,), (1, 2)]
    assert column([0, 1, None], "multilabel").labels == [0, 1, None]


def test_numbered_labels_joined_by_commas_are_not_taken_for_decimals():
    with pytest.raises(ValueError, match=r"row 3.*a number or several labels"):
        read_target(read_table({"labels": ["3", "15", "3,15"]}), "labels", None, np.ones(3, bool))


def test_a_test_row_does_not_change_the_training_labels():
    table = read_table({"y": [["1", "10"], ["2"], ["other"]]})
    assert read_target(table, "y", None, np.array([True, True, False])).labels == [(1, 10), (2,), ("other",)]


def test_a_depth_map_is_summarised_with_its_squared_errors_intact():
    rng = np.random.default_rng(0)
    depths, owners, guesses = rng.normal(size=(40, 50)), rng.integers(3, size=(40, 50)), rng.normal(size=3)
    found = tally(depths, None, owners)
    errors, exact = found.labels - guesses[found.tokens], depths - guesses[owners]
    assert len(errors) == 48 and np.average(errors**2, weights=found.counts) == pytest.approx(np.mean(exact**2))
    assert np.average(abs(errors), weights=found.counts) == pytest.approx(abs(exact).mean(), rel=0.01)


@pytest.mark.parametrize(("cells", "cause"), [([[0.5, 1.5]] * 2, "several values"), ([list("OOOXO")] * 2, "repeats")])
def test_lists_that_are_no_sets_are_refused_with_their_row(cells, cause):
    with pytest.raises(ValueError, match=f"row 1.*{cause}"):
        column(cells, elements=lambda row: 9)


def test_classes_with_as_many_words_as_their_texts_are_still_classes():
    assert not column(["United States", "South Africa"] * 5, elements=lambda row: 2).per_token
    assert column(["B I", "O B I"] * 5, elements=lambda row: 2 + row % 2).per_token


@given(st.lists(st.tuples(st.integers(-1, 3), st.sampled_from([0, 1, 7, None, -100])), max_size=30))
def test_a_tally_counts_each_labelled_element_once(pairs):
    owners, labels = zip((0, 1), *pairs, strict=True)
    found = tally(list(labels), None, np.array(owners))
    counted = zip(found.tokens.repeat(found.counts), found.labels.repeat(found.counts), strict=True)
    assert sorted(counted) == sorted(pair for pair in [(0, 1), *pairs] if pair[0] >= 0 and pair[1] not in (None, -100))


def test_a_turned_mask_is_refused():
    with pytest.raises(ValueError, match="3 x 2 labels for an input of 2 x 3"):
        tally(np.zeros((3, 2)), None, np.zeros((2, 3), int))
