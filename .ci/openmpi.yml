channels:
  - conda-forge
dependencies:
  - python=3.12
  - mpi4py=4.1.2
  - openmpi=5.0.11
  - pytest=9.1.1
  - scipy=1.18.1
