"""Times `cholla.solve` beside SciPy's `spsolve` on the Laplacians of small grids, from the matrix to the solution.

A ratio is the best time of `spsolve` over that of cholla, so above 1 cholla is ahead. The two run in turn.
It needs a release build of the package (`pip install bindings/python`).
"""

import timeit
from functools import partial

import cholla
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve
from workloads import grid_laplacian

GRIDS = [
    (3, 4),
    (4, 5),
    (6, 6),
    (7, 8),
    (10, 10),
    (14, 14),
    (20, 20),
    (30, 30),
    (50, 50),
    (100, 100),
    (3, 3, 3),
    (10, 10, 10),
]
ROUNDS = 40


def main() -> None:
    print("| grid | `cholla.solve`, µs | `spsolve`, µs | ratio |\n| --- | ---: | ---: | ---: |")
    for sides in GRIDS:
        a = sp.csc_array(grid_laplacian(*sides))
        b = np.ones(a.shape[0])
        np.testing.assert_allclose(cholla.solve(a, b), spsolve(a, b), rtol=1e-10)
        calls = max(1, 1000 // len(b))
        rounds = [
            [timeit.timeit(partial(solve, a, b), number=calls) for solve in (cholla.solve, spsolve)]
            for _ in range(ROUNDS)
        ]
        own, peer = 1e6 * np.min(rounds, axis=0) / calls
        print(f"| {' × '.join(map(str, sides))} | {own:.0f} | {peer:.0f} | {peer / own:.2f} |", flush=True)


if __name__ == "__main__":
    main()
