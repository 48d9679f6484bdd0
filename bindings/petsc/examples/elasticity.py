"""A clamped beam under its own weight, in FEniCSx. The options that start with `-beam_` choose the solver."""

import sys

import petsc4py

petsc4py.init(sys.argv)
import numpy as np  # noqa: E402
import ufl  # noqa: E402
from dolfinx import fem, mesh  # noqa: E402
from dolfinx.fem.petsc import LinearProblem  # noqa: E402
from mpi4py import MPI  # noqa: E402
from petsc4py import PETSc  # noqa: E402

beam = mesh.create_box(MPI.COMM_WORLD, [np.zeros(3), np.array([5.0, 1.0, 1.0])], [25, 5, 5])
space = fem.functionspace(beam, ("Lagrange", 1, (3,)))
wall = fem.locate_dofs_geometrical(space, lambda x: np.isclose(x[0], 0))
clamped = fem.dirichletbc(np.zeros(3, dtype=PETSc.ScalarType), wall, space)

u, v = ufl.TrialFunction(space), ufl.TestFunction(space)
stress = 1.5 * ufl.div(u) * ufl.Identity(3) + 2 * ufl.sym(ufl.grad(u))
weight = fem.Constant(beam, np.array([0, 0, -1e-3], dtype=PETSc.ScalarType))
stiffness, load = ufl.inner(stress, ufl.sym(ufl.grad(v))) * ufl.dx, ufl.inner(weight, v) * ufl.dx
options = {"ksp_error_if_not_converged": True}
problem = LinearProblem(stiffness, load, bcs=[clamped], petsc_options=options, petsc_options_prefix="beam_")
displacement = problem.solve().x.petsc_vec
PETSc.Sys.Print(f"compliance {problem.b.dot(displacement).real:.15e}")
PETSc.Sys.Print(f"norm {displacement.norm():.15e}")
PETSc.Sys.Print(f"deflection {displacement.min()[1]:.15e}")
