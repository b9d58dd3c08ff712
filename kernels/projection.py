"""Computes the sums behind a mean and a covariance, and applies the linear map that comes of them.

Each adds in a fixed order, so a row's image does not depend on the batch that it comes in, the threads or the CPU.
"""

import numpy as np

from evermeans.kernels.runtime import simd
from evermeans.kernels.runtime.arrays import Doubles, Points, read_only
from evermeans.kernels.runtime.jit import kernel
from evermeans.kernels.runtime.threads import run_chunks

LANES = 16
BLOCK = 64  # rows that stay in the cache while each pair of columns meets them


@kernel
def add_products(
    points: Points, weights: Doubles, origin: Doubles, sums: Doubles, squares: Doubles, products: Doubles
) -> None:
    """Add the points' weighted offsets from `origin` to `sums` (d,), and their squares to `squares` (d,).

    Unless `products` (d, d) is empty, the offsets' weighted products are added to its lower triangle.
    """
    width = points.shape[1]
    offsets = np.empty((BLOCK, width + LANES))
    weighted = np.empty((BLOCK, width + LANES))
    for start in range(0, len(points), BLOCK):
        count = min(BLOCK, len(points) - start)
        for column in range(0, width, LANES):
            rest = width - column
            total = simd.load_first(sums, column, rest, LANES)
            square = simd.load_first(squares, column, rest, LANES)
            for row in range(count):
                values = simd.convert(simd.load_first(points, (start + row, column), rest, LANES), np.float64)
                offset = values - simd.load_first(origin, column, rest, LANES)
                term = offset * (weights[start + row] if len(weights) else 1.0)
                simd.store(offsets, (row, column), offset)
                simd.store(weighted, (row, column), term)
                total += term
                square += term * offset
            simd.store_first(sums, column, rest, total)
            simd.store_first(squares, column, rest, square)
        for line in range(len(products)):
            for column in range(0, line + 1, LANES):
                total = simd.load_first(products, (line, column), width - column, LANES)
                for row in range(count):
                    total += simd.load(offsets, (row, column), LANES) * simd.broadcast(weighted, (row, line), LANES)
                simd.store_first(products, (line, column), width - column, total)


def project(points: Points, offset: Doubles, matrix: Doubles, threads: int) -> Doubles:
    """Return (points - offset) @ matrix."""
    images = np.empty((len(points), matrix.shape[1]))
    run_chunks(lambda part: _project(points[part], offset, matrix, images[part]), len(points), matrix.size / 8, threads)
    return images


def matrix_product(left: Doubles, right: Doubles) -> Doubles:
    """Return left @ right, with bits that, unlike a BLAS's, do not depend on its threads."""
    return project(read_only(np.ascontiguousarray(left)), np.zeros(len(right)), np.ascontiguousarray(right), threads=1)


@kernel
def _project(points: Points, offset: Doubles, matrix: Doubles, images: Doubles) -> None:
    for row in range(len(points)):
        for axis in range(0, matrix.shape[1], LANES):
            total = simd.splat(0.0, LANES)
            rest = matrix.shape[1] - axis
            for column in range(points.shape[1]):
                total += simd.load_first(matrix, (column, axis), rest, LANES) * (points[row, column] - offset[column])
            simd.store_first(images, (row, axis), rest, total)
