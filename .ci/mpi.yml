channels:
  - conda-forge
dependencies:
  - python=3.12
  - fenics-dolfinx
  - mpi4py
  - mpich
  - petsc
  - pytest
  - scipy
  - slepc4py
