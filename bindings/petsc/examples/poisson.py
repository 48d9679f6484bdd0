"""Poisson's equation in a cube. The options choose the solver, and `-solution binary:FILE` saves the result."""

import sys

import petsc4py

petsc4py.init(sys.argv)
from petsc4py import PETSc  # noqa: E402

side = PETSc.Options().getInt("side", 16)
a = PETSc.Mat().create()
a.setSizes([side**3, side**3])
a.setFromOptions()
a.setPreallocationNNZ((7, 6))
for row in range(*a.getOwnershipRange()):
    a[row, row] = 6
    for stride in (1, side, side**2):
        if row // stride % side > 0:
            a[row, row - stride] = -1
        if row // stride % side < side - 1:
            a[row, row + stride] = -1
a.assemble()
x, b = a.createVecs()
b.set(1 / (side + 1) ** 2)

ksp = PETSc.KSP().create()
ksp.setOperators(a)
ksp.setErrorIfNotConverged(True)
ksp.setFromOptions()
ksp.solve(b, x)
x.viewFromOptions("-solution")
PETSc.Sys.Print(f"relative residual {(b - a * x).norm() / b.norm():.1e}")
