from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polytoken.datasets.numbers import find_convention, parse_numbers


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", " -2 ", "+.5", "1e3", "2.5E-1", "007"], [1.5, -2, 0.5, 1000, 0.25, 7]),
        (["1,5", "−2,25", "1,234", "1,5E+03"], [1.5, -2.25, 1.234, 1500]),
        (["1,234.5", "2,000", "12,34,567"], [1234.5, 2000, 1234567]),
        (["1.234,5", "2.000", "3.000"], [1234.5, 2000, 3000]),
        (["1\u00a0234,5", "2 000"], [1234.5, 2000]),
        (["1'234.5", "１２．５"], [1234.5, 12.5]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["0,123", "1,234"], [0.123, 1.234]),
        ([1, 2.5, True, Decimal("1.5"), np.float32(2), "3"], [1, 2.5, 1, 1.5, 2, 3]),
    ],
)
def test_conventions(cells, values):
    numbers = parse_numbers(cells)
    assert numbers.values.tolist() == values
    assert not numbers.errors and not numbers.blank.any()


def test_blanks():
    numbers = parse_numbers(["", " ", None, float("nan"), pd.NA, "NA", "n/a", "NULL", "#N/A", "-", "–", "NaN"])
    assert numbers.blank.all() and np.isnan(numbers.values).all() and not numbers.errors


@pytest.mark.parametrize(
    "cell", [">10", "5 mg", "10²", "1_000", "1 2", "1.2.3", "(2)", "#DIV/0!", "inf", "1e999", 10**400, [1], b"1", 1j]
)
def test_what_is_no_number_is_an_error_of_its_row(cell):
    numbers = parse_numbers(["1.5", cell])
    assert list(numbers.errors) == [1] and "is not a" in numbers.errors[1]
    assert np.isnan(numbers.values[1]) and not numbers.blank[1]


def test_an_ambiguous_column_is_refused():
    with pytest.raises(ValueError, match=r"row 2: '1,234' could be 1234 or 1\.2340"):
        parse_numbers(["7", "1,234"])


@pytest.mark.parametrize("cells", [["5.123", "6.234", "2,5"], ["5.123", "6.2", "2,5"]])
def test_one_mistyped_mark_does_not_change_the_column(cells):
    numbers = parse_numbers(cells)
    assert numbers.values[0] == 5.123 and list(numbers.errors) == [2]


@given(st.lists(st.integers(-(10**11), 10**11)), st.sampled_from([",.", ".,", " ,", " .", "'."]))
def test_formatted_numbers_come_back(cents, marks):
    cells = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    assert parse_numbers(cells).values.tolist() == [cent / 100 for cent in cents]


@given(st.lists(st.text("019.,-+e '−\n")))
def test_each_cell_is_a_value_a_blank_or_an_error(cells):
    numbers = parse_numbers(cells, find_convention(cells, settle=lambda mark: mark))
    for index in range(len(cells)):
        assert [np.isfinite(numbers.values[index]), numbers.blank[index], index in numbers.errors].count(True) == 1
