import numpy as np
import pytest

from polytoken.datasets.tables import read_table
from polytoken.datasets.targets import read_target


def column(cells, name="y", task=None):
    return read_target(read_table({name: cells}), name, task, np.ones(len(cells), bool))


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["1.5", "2.5"], None),
        (["12", "40", "7", "19"], None),
        ([str(age) for age in range(18, 90)] * 5, None),
        (["10", "100", "1000"] * 5, None),
        (["1", "0", "1.0", "NA"], [0, 1]),
        ([2, 10, 2, 10], [2, 10]),
        (list(range(10)) * 3, list(range(10))),
        ([True, False, None], [False, True]),
        (["01", "1", "2"], ["01", "1", "2"]),
        (["None", "mild", "severe", ""], ["None", "mild", "severe"]),
        (["Active", "active ", "Active", "inactive"], ["Active", "inactive"]),
        (["a", "A"], ["A", "a"]),
        (["5 mg", "10 mg"] * 2, ["10 mg", "5 mg"]),
        (["yes", "no", "No", "NA", "N/A", "#N/A", "nan", "?", "-", "#DIV/0!"], ["no", "yes"]),
        (["YES", "NO", "NA"], ["NO", "YES"]),
        (["EU", "NA", "APAC", "n/a"], ["APAC", "EU", "NA"]),
        (["+", "-", "NA"], ["+", "-"]),
        (["Y", "N", "y", "n"], ["N", "Y"]),
        (["1", "0", "#VALUE!"], [0, 1]),
        (["cat", "dog", "bird", "1", "1.0"], ["1", "bird", "cat", "dog"]),
        (["ok"] * 6 + ["404", "500", "503"], ["404", "500", "503", "ok"]),
        (["1.5", "007", "3.5"], None),
        ([1.5, 2.5, True], None),
        (["inactive"] * 6 + ["1.5", "2.5"], None),
    ],
)
def test_the_task_is_inferred(cells, classes):
    assert column(cells).fit(range(len(cells))).classes == classes


def test_a_columns_name_or_the_user_settles_whole_numbers():
    ids = list(range(77)) * 2
    assert [column(ids).task, column(ids, "label").task, column(ids, "Class_ID").task] == ["regression"] + [
        "classification"
    ] * 2
    assert column([0, 1], task="regression").task == "regression"


def test_a_bound_among_numbers_is_its_rows_error():
    found = column(["1.5", ">10", "<0.1", ">10", "2.5"])
    assert (found.task, sorted(found.errors)) == ("regression", [1, 2, 3])


@pytest.mark.parametrize(
    "cells",
    [
        ["12%", "14%", "3.5%"],
        ["$5", "$6.50", "$8"],
        ["other", "0", "1", "1"],
        ["1.2 ± 0.1", "2.3 ± 0.2"],
        ["1e-5 M", "2e-5 M"],
    ],
)
def test_what_could_be_either_task_is_refused_by_row(cells):
    with pytest.raises(ValueError, match=r"row 1.*classes or numbers"):
        column(cells)


def test_only_training_rows_shape_a_target():
    assert column([1.0, 3.5, 1e9]).fit([0, 1]).mean == 2.25
    found = column(["a", "b", "new", ""])
    np.testing.assert_equal(found.fit([0, 1]).encode(found.labels), [0, 1, -1, np.nan])
    with pytest.raises(ValueError, match="nothing to learn"):
        found.fit([0])


@pytest.mark.parametrize("cells", [["1.1", "1.10"], [str(2**53), str(2**53 + 1)]])
def test_classes_that_are_one_number_stay_apart(cells):
    assert column(cells, task="classification").labels == cells


def test_values_that_never_repeat_are_not_taken_for_classes():
    dates = [f"2020-01-{day:02}" for day in range(1, 31)]
    with pytest.raises(ValueError, match="30 different values in 30 rows"):
        column(dates)
    assert column(dates, task="classification").labels == dates
    assert column(list(range(30)), "label").task == "regression"


@pytest.mark.parametrize(
    ("train", "test"), [(["10", "9"] * 2, ["007"]), (["10", "9"] * 2, ["other"]), (["cat", "dog"], ["DOG", "DOG"])]
)
def test_test_rows_do_not_change_how_labels_are_spelt(train, test):
    visible = np.arange(len(train + test)) < len(train)
    assert read_target(read_table({"y": train + test}), "y", None, visible).labels[: len(train)] == column(train).labels


def test_a_value_too_large_to_square_is_refused():
    with pytest.raises(ValueError, match=r"reaches 1\.8e\+308"):
        column([1.5, 1.797e308]).fit([0, 1])
