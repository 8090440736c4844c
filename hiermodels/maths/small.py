"""Linear algebra on small matrices, written out entry by entry.

A matrix is a list of its rows. An entry may be a number, an array that holds it for many matrices at once, or a
PyTensor variable. So one formula serves every level and every point, in NumPy and in a graph.
"""

from typing import Any

# Lists, or arrays whose first axes are the vector's or the matrix's own.
type Vector = Any
type Matrix = Any


def dot(x: Vector, y: Vector) -> Any:
    return sum(a * b for a, b in zip(x, y, strict=True))


def transposed(matrix: Matrix) -> Matrix:
    return list(zip(*matrix, strict=True))


def apply(matrix: Matrix, x: Vector) -> Vector:
    return [dot(row, x) for row in matrix]


def product(left: Matrix, right: Matrix) -> Matrix:
    return [apply(transposed(right), row) for row in left]


def sandwich(outer: Matrix, inner: Matrix) -> Matrix:
    """outer' · inner · outer."""
    return product(transposed(outer), product(inner, outer))


def plus(left: Matrix, right: Matrix) -> Matrix:
    return [[a + b for a, b in zip(*rows, strict=True)] for rows in zip(left, right, strict=True)]


def identity(size: int) -> Matrix:
    return [[float(i == j) for j in range(size)] for i in range(size)]


def cholesky(matrix: Matrix) -> Matrix:
    """The lower factor L of L L'."""
    lower = identity(len(matrix))
    for i, row in enumerate(lower):
        for j in range(i + 1):
            rest = matrix[i][j] - dot(row[:j], lower[j][:j])
            row[j] = rest**0.5 if i == j else rest / lower[j][j]
    return lower


def solve_lower(lower: Matrix, x: Vector) -> Vector:
    """L⁻¹x."""
    solved: list[Any] = []
    for i, row in enumerate(lower):
        solved.append((x[i] - dot(row[:i], solved)) / row[i])
    return solved


def solve_transposed(lower: Matrix, x: Vector) -> Vector:
    """L'⁻¹x."""
    solved: list[Any] = []
    for i, column in reversed(list(enumerate(transposed(lower)))):
        solved.insert(0, (x[i] - dot(column[i + 1 :], solved)) / column[i])
    return solved


def solve(lower: Matrix, x: Vector) -> Vector:
    """(L L')⁻¹x."""
    return solve_transposed(lower, solve_lower(lower, x))


def determinant(lower: Matrix) -> Any:
    """Of the triangular matrix itself."""
    total = 1.0
    for i, row in enumerate(lower):
        total = total * row[i]
    return total
