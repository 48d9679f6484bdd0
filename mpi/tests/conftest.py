import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

pytest.register_assert_rewrite("launching")

from launching import ROOT, alone  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="every matrix, on 1, 2, 3, 5 and 8 ranks")


@pytest.fixture
def counts(request):
    """Of the numbers of ranks that a test would take in the short form, those to take."""
    return lambda *few: (1, 2, 3, 5, 8) if request.config.getoption("all") else few


@pytest.fixture(scope="session")
def matrices(tmp_path_factory):
    """A folder with the small cases, a real and a complex cube that are large enough to share, and their loads."""
    folder = tmp_path_factory.mktemp("matrices")
    shutil.copytree(ROOT / "tests/cases", folder, dirs_exist_ok=True)
    assert alone(f"generate poisson3d 20 -o {folder}/cube.mtx").status == 0
    cube, random = scipy.io.mmread(folder / "cube.mtx", spmatrix=False).tocsc(), np.random.default_rng(1)
    phases = sp.diags_array(np.exp(2j * np.pi * random.random(8000)))
    hermitian = sp.tril(phases @ cube @ phases.conj(), -1) + sp.diags_array(cube.diagonal())
    scipy.io.mmwrite(folder / "complex.mtx", hermitian, symmetry="hermitian")
    np.savetxt(folder / "loads.txt", random.standard_normal((8000, 3)))
    np.savetxt(folder / "order.txt", np.arange(8000, 0, -1), "%d")
    return folder


@pytest.fixture(autouse=True)
def folder(matrices, tmp_path, monkeypatch):
    """Each test works in a folder of its own, with links to those files."""
    monkeypatch.chdir(tmp_path)
    for path in matrices.iterdir():
        Path(path.name).symlink_to(path)
