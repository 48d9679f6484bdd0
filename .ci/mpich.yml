channels:
  - conda-forge
dependencies:
  - python=3.12
  - fenics-dolfinx=0.11.0
  - mpi4py=4.1.2
  - mpich=5.0.1
  - petsc=3.25.4=real*
  - pytest=9.1.1
  - scipy=1.18.1
  - slepc4py=3.25.1
