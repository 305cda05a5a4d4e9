"""Small symmetric systems, solved in every lane at once. Only the lower triangle is used."""

from softtwin.checks import Array
from softtwin.compiled.jit import inlined
from softtwin.compiled.lanes import Lanes, Lanes1D, Lanes2D, Real
from softtwin.compiled.maths import maximum

Four = tuple[Lanes, Lanes, Lanes, Lanes]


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

    Eight sums at a time stay in registers, where `factorise` would go to memory for each product. The first four rows
    serve as a workspace above the diagonal, so that the rest of the upper triangle stays out of the cache.
    """
    for j in range(0, len(pivots), 4):
        for k in range(j):
            pivot = maximum(abs(pivots[k]), floor)
            for row in range(4):
                matrix[row, 4 + k] = pivot * matrix[j + row, k]
        for i in range(j, len(pivots), 2):
            upper, lower = _four(matrix[i], j), _four(matrix[i + 1], j)
            for k in range(j):
                column = matrix[0, 4 + k], matrix[1, 4 + k], matrix[2, 4 + k], matrix[3, 4 + k]
                upper, lower = _less(upper, matrix[i, k], column), _less(lower, matrix[i + 1, k], column)
            if i >= j + 4:
                upper, lower = _divided(matrix, j, upper), _divided(matrix, j, lower)
            _put_four(matrix[i], j, upper)
            _put_four(matrix[i + 1], j, lower)
            if i == j + 2:
                factorise(matrix[j : j + 4, j : j + 4], pivots[j : j + 4], floor)


@inlined
def solve_by_fours(factors: Lanes2D, vector: Lanes1D) -> None:
    """Do `solve` for a large system whose size is a multiple of four, with the sums in registers."""
    for j in range(0, len(vector), 4):
        sums = _four(vector, j)
        for k in range(j):
            sums = _less(sums, vector[k], (factors[j, k], factors[j + 1, k], factors[j + 2, k], factors[j + 3, k]))
        _put_four(vector, j, _substituted(factors, j, sums))
    for j in range(len(vector) - 4, -1, -4):
        sums = _over_pivots(factors, j, _four(vector, j))
        for k in range(len(vector) - 1, j + 3, -1):
            sums = _less(sums, vector[k], _four(factors[k], j))
        a, b, c, d = sums
        c -= d * factors[j + 3, j + 2]
        b = b - d * factors[j + 3, j + 1] - c * factors[j + 2, j + 1]
        a = a - d * factors[j + 3, j] - c * factors[j + 2, j] - b * factors[j + 1, j]
        _put_four(vector, j, (a, b, c, d))


@inlined
def _divided(factors: Lanes2D, j: int, row: Four) -> Four:
    return _over_pivots(factors, j, _substituted(factors, j, row))


@inlined
def _substituted(factors: Lanes2D, j: int, values: Four) -> Four:
    """Solve with the block of L on the diagonal that starts at row j."""
    a, b, c, d = values
    b -= a * factors[j + 1, j]
    c = c - a * factors[j + 2, j] - b * factors[j + 2, j + 1]
    return a, b, c, d - a * factors[j + 3, j] - b * factors[j + 3, j + 1] - c * factors[j + 3, j + 2]


@inlined
def _over_pivots(factors: Lanes2D, j: int, values: Four) -> Four:
    a, b, c, d = values
    return a * factors[j, j], b * factors[j + 1, j + 1], c * factors[j + 2, j + 2], d * factors[j + 3, j + 3]


@inlined
def _four(row: Lanes1D, at: int) -> Four:
    return row[at], row[at + 1], row[at + 2], row[at + 3]


@inlined
def _put_four(row: Lanes1D, at: int, values: Four) -> None:
    row[at], row[at + 1], row[at + 2], row[at + 3] = values


@inlined
def _less(a: Four, factor: Lanes, b: Four) -> Four:
    return a[0] - factor * b[0], a[1] - factor * b[1], a[2] - factor * b[2], a[3] - factor * b[3]


@inlined
def solve(factors: Lanes2D, vector: Lanes1D) -> None:
    """Replace `vector` by the solution x of L D Lᵀ x = vector."""
    solve_lower(factors, vector)
    solve_transposed(factors, vector)


@inlined
def solve_lower(factors: Lanes2D, vector: Lanes1D) -> None:
    """Replace `vector` by the solution x of L D x = vector."""
    for j in range(len(vector)):
        known = vector[j]
        for i in range(j + 1, len(vector)):
            vector[i] -= factors[i, j] * known
        vector[j] = known * factors[j, j]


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
