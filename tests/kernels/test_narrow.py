"""Narrow rows read as NumPy would widen them, and under the cosine metric as their unit rows."""

import ml_dtypes
import numpy as np
import pytest

from evermeans.data.directions import directions, kept_directions
from evermeans.kernels.narrow import NARROW_DTYPES, NarrowRows
from evermeans.kernels.runtime.arrays import read_only


@pytest.mark.parametrize("width", [1, 7, 64, 83])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float16, ml_dtypes.bfloat16])
def test_every_value_widens_to_the_same_bits_as_in_numpy(dtype, width):
    bits = np.resize(np.arange(2**16).astype(f"u{np.dtype(dtype).itemsize}"), (2**16 // width + 1, width))
    order = np.random.default_rng(0).permutation(len(bits))

    found = NarrowRows(bits.view(NARROW_DTYPES[np.dtype(dtype).name]))[order]

    expected = bits.view(dtype).astype(np.float32)[order]
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


def test_a_factor_gives_each_unit_row_in_every_bit_at_any_magnitude():
    rng = np.random.default_rng(0)
    sizes = 2.0 ** (rng.integers(-110, 100, (3000, 1)) + rng.integers(-20, 20, (3000, 19)))
    values = (rng.normal(size=sizes.shape) * sizes).astype(ml_dtypes.bfloat16)

    kept = kept_directions(NarrowRows(values.view(np.uint16)), 2, rounds=True)

    assert kept.nbytes == values.nbytes + 8 * len(values)
    assert kept[:].tobytes() == directions(read_only(values.astype(np.float32)), 1, rounds=True).tobytes()


def test_a_value_at_the_edge_of_a_rounding_gets_a_nudged_factor():
    row = np.array([[0.25439453125, 1.109375, 0.57666015625, 11.3671875]])
    unit = directions(read_only(row), 1, rounds=True)
    assert (np.float32(row * (1 / np.linalg.norm(row))) != unit).any()

    kept = kept_directions(NarrowRows(row.astype(np.float16)), 1, rounds=True)

    assert (kept.nbytes, kept[:].tobytes()) == (16, unit.tobytes())


def test_rows_that_no_factor_fits_become_float32(monkeypatch):
    monkeypatch.setattr("evermeans.data.directions.fit_factors", lambda *_: False)
    kept = kept_directions(NarrowRows(np.array([[3, 4]], np.uint8)), 1, rounds=True)
    assert kept.tobytes() == np.float32([0.6, 0.8]).tobytes()
