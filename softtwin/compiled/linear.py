"""Small symmetric systems, solved in every lane at once. Only the lower triangle is used."""

from softtwin.checks import Array
from softtwin.compiled.jit import inlined
from softtwin.compiled.lanes import Lanes, Lanes1D, Lanes2D, Real
from softtwin.compiled.maths import maximum


@inlined
def factorise(matrix: Lanes2D, pivots: Lanes1D, floor: Real) -> None:
    """Replace `matrix` by its L D Lᵀ factors: L below the diagonal, and 1/D on it.

    D takes the size of each pivot, at least `floor`, so that the factors are always those of a positive
    definite matrix. `pivots` gets the signed ones: all are positive if `matrix` was positive definite.
    """
    scaled = pivots  # The entries beyond j are still free.
    for j in range(len(pivots)):
        pivots[j] = matrix[j, j]
        inverse = 1.0 / maximum(abs(pivots[j]), floor)
        matrix[j, j] = inverse
        for i in range(j + 1, len(pivots)):
            scaled[i] = matrix[i, j]
            factor = scaled[i] * inverse
            matrix[i, j] = factor
            for k in range(j + 1, i + 1):
                matrix[i, k] -= factor * scaled[k]


@inlined
def factorise_by_fours(matrix: Lanes2D, pivots: Lanes1D, floor: Real) -> None:
    """Factorise, as `factorise` does, a large matrix whose size is a multiple of four.

    It overwrites the upper triangle with D Lᵀ. Four sums at a time stay in registers, where `factorise` would go to
    memory for each product.
    """
    for j in range(0, len(pivots), 4):
        for i in range(j, len(pivots)):
            row = matrix[i]
            a, b, c, d = row[j], row[j + 1], row[j + 2], row[j + 3]
            for k in range(j):
                a, b = a - row[k] * matrix[k, j], b - row[k] * matrix[k, j + 1]
                c, d = c - row[k] * matrix[k, j + 2], d - row[k] * matrix[k, j + 3]
            if i < j + 4:
                row[j], row[j + 1], row[j + 2], row[j + 3] = a, b, c, d
                if i == j + 3:
                    factorise(matrix[j : j + 4, j : j + 4], pivots[j : j + 4], floor)
                continue
            b -= a * matrix[j + 1, j]
            c = c - a * matrix[j + 2, j] - b * matrix[j + 2, j + 1]
            d = d - a * matrix[j + 3, j] - b * matrix[j + 3, j + 1] - c * matrix[j + 3, j + 2]
            for k, scaled in enumerate((a, b, c, d)):
                matrix[j + k, i], row[j + k] = scaled, scaled * matrix[j + k, j + k]


@inlined
def solve(factors: Lanes2D, vector: Lanes1D) -> None:
    """Replace `vector` by the solution x of L D Lᵀ x = vector."""
    for j in range(len(vector)):
        known = vector[j]
        for i in range(j + 1, len(vector)):
            vector[i] -= factors[i, j] * known
        vector[j] = known * factors[j, j]
    solve_transposed(factors, vector)


@inlined
def solve_transposed(factors: Lanes2D, vector: Lanes1D) -> None:
    """Replace `vector` by the solution x of Lᵀ x = vector."""
    for j in range(len(vector) - 1, 0, -1):
        known = vector[j]
        for i in range(j):
            vector[i] -= factors[j, i] * known


@inlined
def dot(row: Array | Lanes1D, vector: Lanes1D) -> Lanes:
    """Return the scalar product of a row of numbers or lanes with a row of lanes."""
    total = row[0] * vector[0]
    for i in range(1, len(vector)):
        total += row[i] * vector[i]
    return total
