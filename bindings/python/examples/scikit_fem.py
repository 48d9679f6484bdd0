"""A membrane under a unit load, in scikit-fem. Only the argument `solver=cholla.solve` is new."""

import cholla
import skfem
from skfem.models.poisson import laplace, unit_load

basis = skfem.Basis(skfem.MeshTri().refined(4), skfem.ElementTriP2())
system = skfem.condense(laplace.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs())

u = skfem.solve(*system, solver=cholla.solve)

print(f"{basis.N} unknowns; the greatest deflection is {u.max():.6f}")
