"""The public matrices and the small cases give the bits of one process, or its message and its exit status."""

import csv
import os
from pathlib import Path

import pytest
from launching import ROOT, assert_like_one_process

# The short form takes these, each on one number of ranks.
FEW = {
    "bcsstk13": 5,
    "mhd1280b": 2,
    "bcsstm10": 3,
    "bcsstm13": 2,
    "clean.mtx --rhs b.mtx": 8,
    "unsymmetric.mtx": 2,
    "truncated.mtx": 3,
    "singular.mtx": 2,
    "empty.mtx": 2,
}


def table(path):
    with (ROOT / path).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


MATRICES = {row["name"]: row for row in table("data/reference.tsv")}
CASES = {row["arguments"]: row for row in table("tests/cases/expected.tsv")}


def pytest_generate_tests(metafunc):
    is_all = metafunc.config.getoption("all")
    for argument, rows in ("name", MATRICES), ("case", CASES):
        if argument in metafunc.fixturenames:
            metafunc.parametrize(argument, [name for name in rows if is_all or name in FEW])


def test_the_short_form_names_what_exists():
    assert FEW.keys() <= MATRICES.keys() | CASES.keys()


def test_a_public_matrix(name, counts):
    if "CHOLLA_MATRICES" not in os.environ:
        pytest.skip("CHOLLA_MATRICES is not set")
    folder, row = ROOT / os.environ["CHOLLA_MATRICES"], MATRICES[name]
    assert folder.is_dir()
    paths = [path for suffix in ("mtx.gz", "mtx", "tar.gz") if (path := folder / f"{name}.{suffix}").is_file()]
    if not paths:
        pytest.skip(f"{name} is not in CHOLLA_MATRICES")
    Path(paths[0].name).symlink_to(paths[0])
    outcome = assert_like_one_process(counts(FEW.get(name)), paths[0].name)
    if row["class"] in ("spd", "hpd"):
        report = outcome.json()
        assert report["log_det"] == pytest.approx(float(row["log_abs_det"]), rel=float(row["log_det_rtol"]))
        assert report["backward_error"] <= 1e-13
    else:
        outcome.fails(4)


def test_a_small_case(case, counts):
    assert assert_like_one_process(counts(FEW.get(case)), case).status == int(CASES[case]["status"])
