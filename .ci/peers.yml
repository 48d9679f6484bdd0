channels:
  - conda-forge
dependencies:
  - python=3.11
  - numpy=2.4.6
  - scipy=1.17.1
  - pytorch-cpu=2.13.0
  - scikit-sparse=0.4.16
  # The tests of scikit-sparse import pkg_resources, which later releases lack.
  - setuptools=81
  # These and Sphinx build the site.
  - doxygen=1.18.0
  - lychee=0.23.0
  - mdbook=0.5.2
  - pip
  - pip:
      - casadi==3.8.2
      - jax==0.10.2
      - mypy==2.5.0
      - pytest==9.2.0
      - scikit-fem==12.0.2
      - sphinx==9.0.4
      - tree-sitter==0.27.0
      - tree-sitter-rust==0.24.2
