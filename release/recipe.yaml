# The conda package, which has the Python package and the command. `release/README.md` says how to build it.
context:
  version: ${{ env.get("CHOLLA_VERSION") }}

package:
  name: cholla
  version: ${{ version }}

source:
  path: ../dist/cholla-${{ version }}.tar.gz

build:
  number: 0
  python:
    version_independent: true
  script: python -m pip install . --no-deps --no-build-isolation -v

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - ${{ compiler("rust") }}
  host:
    - python 3.12.*
    - python-abi3
    - maturin >=1.12.6,<2
    - pip
  run:
    - python
    - numpy >=1.26
    - scipy >=1.12

tests:
  - python:
      imports: [cholla]
  - script:
      - python -c "import cholla; assert abs(cholla.solve([[4, 2], [2, 5]], [8, 12]) - [1, 2]).max() < 1e-14; cholla.ipopt_library()"
      - cholla generate poisson3d 10 -o a.mtx
      - cholla solve a.mtx

about:
  summary: A fast, reproducible sparse Cholesky and LDLᵀ solver
  license: MIT OR Apache-2.0
  license_file: [LICENSE-APACHE, LICENSE-MIT, THIRD-PARTY-NOTICES]
