# `release/README.md` says what this needs. Nothing is published unless everything has been built and tested.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the version, and the repository's address is filled in
        run: |
          grep -xF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -xF "repository = \"$GITHUB_SERVER_URL/$GITHUB_REPOSITORY\"" Cargo.toml

  build:
    needs: check
    uses: ./.github/workflows/build.yml

  crates:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    steps:
      - uses: actions/checkout@v4
      - name: Publish those that an earlier run has not
        run: |
          published=()
          for name in $(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.publish == null) | .name'); do
            if (cd / && cargo info "$name@${GITHUB_REF_NAME#v}"); then published+=(--exclude "$name"); fi
          done
          cargo publish --locked --workspace "${published[@]}"
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}

  wheels:
    needs: build
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: python-*
          merge-multiple: true
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  binaries:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: binary-*
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes "CHANGELOG.md lists the changes." cholla-*.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}

  site:
    needs: build
    runs-on: ubuntu-24.04
    environment: github-pages
    permissions:
      id-token: write
      pages: write
    steps:
      - uses: actions/deploy-pages@v4
