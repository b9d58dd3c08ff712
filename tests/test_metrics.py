"""The measures of agreement with known classes."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evermeans.metrics import agreement


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3)), min_size=1, max_size=30))
def test_precision_is_that_of_the_best_one_to_one_matching(rows):
    right = max(sum(names[label] == name for name, label in rows) for names in itertools.permutations("abc-"))

    found = agreement([name for name, _ in rows] + ["a"], [label for _, label in rows] + [-1])

    assert found == (right / len(rows), len(rows) - right, pytest.approx((1 - right / len(rows)) ** 0.5))


def test_rows_without_a_class_are_not_counted():
    assert agreement(["a", None, "a", "b"], [0, 0, 0, 1]) == agreement([1, np.nan, 1, 2], [0, 0, 0, 1]) == (1, 0, 0)
