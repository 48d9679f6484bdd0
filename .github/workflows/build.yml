name: build

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: build-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

env:
  CARGO_INCREMENTAL: 0

jobs:
  # Formats, lints, documentation and every test, those of the bindings included.
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/cholla
          key: matrices-${{ hashFiles('data/*.tsv') }}
      - run: .ci/run
        env:
          CHOLLA_BROWSER: google-chrome
      - run: release/try crates
      - uses: actions/upload-pages-artifact@v3
        with:
          path: target/site

  others:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: cargo test --locked --workspace

  oldest-rust:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          cargo "+$version" check --locked --workspace

  # One abi3 wheel for each system, tested on the oldest Python with the oldest NumPy and SciPy, and on the newest.
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      # The licence files of each package are links to those at the root.
      - run: git config --global core.symlinks true && git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --manifest-path bindings/python/Cargo.toml --out dist
          manylinux: auto
      - run: |
          python -m pip install dist/*.whl pytest scikit-fem "numpy==1.26.*" "scipy==1.12.*"
          python -m pytest bindings/python/tests
      - uses: actions/setup-python@v5
        with:
          python-version: "3.x"
      - run: |
          python -m pip install dist/*.whl pytest scikit-fem casadi
          python -m pytest bindings/python/tests
      - name: Pack the wheel's command with its notices
        run: |
          mkdir cholla
          cp "$(python -c 'import shutil; print(shutil.which("cholla"))')" LICENSE-* THIRD-PARTY-NOTICES cholla
          cholla/cholla solve data/poisson3d.mtx
          tar czf "cholla-$RUNNER_OS-$RUNNER_ARCH.tar.gz" cholla
      - uses: actions/upload-artifact@v4
        with:
          name: binary-${{ matrix.os }}
          path: cholla-*.tar.gz
          if-no-files-found: error
      - uses: actions/upload-artifact@v4
        with:
          name: python-${{ matrix.os }}
          path: dist
          if-no-files-found: error

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install maturin && release/try python
      - uses: actions/upload-artifact@v4
        with:
          name: python-source
          path: dist/*.tar.gz
          if-no-files-found: error
