"""Synthetic symmetric indefinite matrices that need pivoting, one for each job that users bring.

Each builder takes a random generator and a scale; the number of unknowns grows in
proportion to the scale.
"""

import numpy as np
import scipy.sparse as sp
from numpy.random import Generator
from skfem import (
    Basis,
    Element,
    ElementTetP1,
    ElementTetP2,
    ElementTriP1,
    ElementTriP2,
    ElementVector,
    Mesh,
    MeshTet,
    MeshTri,
    asm,
)
from skfem.models.general import divergence
from skfem.models.poisson import vector_laplace
from workloads import grid_laplacian, network


def saddle(hessian: sp.sparray, constraints: sp.sparray) -> sp.sparray:
    return sp.block_array([[hessian, constraints.T], [constraints, None]])


def barrier(rng: Generator, n: int, decades: float) -> sp.sparray:
    return sp.diags_array(10 ** rng.uniform(-decades, decades, n))


def flow(mesh: Mesh, velocity: Element, pressure: Element) -> sp.sparray:
    u = Basis(mesh, ElementVector(velocity), intorder=3)
    p = Basis(mesh, pressure, intorder=3)
    walls = mesh.facets_satisfying(lambda x: x[0] < 0.999, boundaries_only=True)  # one side is open
    free = u.complement_dofs(u.get_dofs(walls))
    return saddle(asm(vector_laplace, u)[free][:, free], -asm(divergence, u, p)[:, free])


def stokes2d(rng: Generator, scale: float) -> sp.sparray:
    """Slow flow, with Taylor-Hood triangles."""
    side = np.linspace(0, 1, round(140 * scale**0.5))
    return flow(MeshTri.init_tensor(side, side), ElementTriP2(), ElementTriP1())


def stokes3d(rng: Generator, scale: float) -> sp.sparray:
    """Slow flow, with Taylor-Hood tetrahedra."""
    side = np.linspace(0, 1, round(13 * scale ** (1 / 3)))
    return flow(MeshTet.init_tensor(side, side, side), ElementTetP2(), ElementTetP1())


def waves(rng: Generator, scale: float) -> sp.sparray:
    """A Helmholtz problem, or a shift deep into a spectrum: about six points to a wavelength."""
    a = grid_laplacian(*[round(44 * scale ** (1 / 3))] * 3)
    return a - sp.diags_array(rng.uniform(0.9, 1.1, a.shape[0]))


def control(rng: Generator, scale: float) -> sp.sparray:
    """Optimal control of a heated plate: states, controls on one edge, and multipliers."""
    side = round(260 * scale**0.5)
    n = side * side
    return saddle(barrier(rng, n + side, 3), sp.hstack([grid_laplacian(side, side), -sp.eye_array(n, side)]))


def trajectory(rng: Generator, scale: float) -> sp.sparray:
    """Optimal control in time: six states and two controls a step, and a Hessian of both signs."""
    steps, states, width = round(15_000 * scale), 6, 8
    blocks = rng.normal(size=(steps, width, width)) * (rng.uniform(size=(width, width)) < 0.25)
    diagonal = np.arange(steps), np.arange(steps + 1)
    hessian = sp.bsr_array((1e-2 * (blocks + blocks.transpose(0, 2, 1)), *diagonal)).tocsr()
    slopes = 1e-2 * rng.normal(size=(steps, states, width)) * (rng.uniform(size=(states, width)) < 0.5)
    ahead = sp.kron(sp.eye_array(steps, k=1), sp.eye_array(states, width))
    dynamics = ahead - sp.bsr_array((np.eye(states, width) + slopes, *diagonal))
    bounded = np.tile(np.arange(width) >= states - 1, steps)
    a = sp.csr_array(saddle(hessian + barrier(rng, steps * width, 4) * bounded, sp.csr_array(dynamics)[:-states]))
    a.eliminate_zeros()
    return a


def grid(rng: Generator, scale: float) -> sp.sparray:
    """Optimal power flow: two unknowns and two balances a bus, and generators at a fifth of them."""
    lines = sp.csr_array(network(rng, scale / 10))
    n = lines.shape[0]
    jacobian = sp.csr_array(sp.kron(lines, [[1.0, 0.3], [-0.3, 1.0]]))
    jacobian.data *= rng.uniform(0.9, 1.1, jacobian.nnz)
    generators = sp.eye_array(2 * n, format="csc")[:, np.repeat(rng.uniform(size=n) < 0.2, 2)]
    curvature = sp.kron(lines, [[0.1, 0.2], [0.2, -0.1]])
    hessian = sp.block_diag([curvature + barrier(rng, 2 * n, 2), barrier(rng, generators.shape[1], 6)])
    return saddle(hessian, sp.hstack([jacobian, generators]))


SADDLES = {build.__name__: build for build in (stokes2d, stokes3d, waves, control, trajectory, grid)}
