"""The command line on files that NumPy and SciPy write and read."""

import io
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from problems import assert_close

COMMAND = os.environ.get("CHOLLA_COMMAND", "")
pytestmark = pytest.mark.skipif(not COMMAND, reason="CHOLLA_COMMAND does not name the command line")

WIDE = np.array([[4, 1, 0, 0, 0, 9], [2, 5, 0, 3, 0, 0], [0, 0, 0, 0, 0, 0], [0, 7, 0, 8, 1, 0]])
DEFINITE = np.array([[4, 1 + 2j, 0], [1 - 2j, 5, 1j], [0, -1j, 6]])
CSR = {"format": b"csr", "shape": [2, 2], "data": [1.0, 2.0], "indices": [0, 1], "indptr": [0, 1, 2]}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(arguments, status=0, **options):
    done = subprocess.run([COMMAND, *arguments.split()], capture_output=True, check=False, **options)
    assert done.returncode == status, done.stderr
    return done.stderr.decode() if status else done.stdout


def as_read(name):
    """The matrix that cholla sees, by way of Matrix Market."""
    found = scipy.io.mmread(io.BytesIO(run(f"convert {name} -o -")))
    return found.toarray() if sp.issparse(found) else found


@pytest.mark.parametrize("form", ["csc", "csr", "coo", "bsr", "dia"])
def test_every_sparse_format_is_read(form):
    for index, dtype in enumerate("?bHlfdFD"):
        dense = (WIDE * (1 - 2j) if dtype in "FD" else WIDE).astype(dtype)
        options = {"blocksize": (2, 3)} if form == "bsr" else {}
        matrix = getattr(sp, form + ["_array", "_matrix"][index % 2])(dense, **options)
        sp.save_npz("a.npz", matrix, compressed=index % 3 == 0)
        assert np.array_equal(as_read("a.npz"), dense)
    # The other byte order and the other layout, with wide indices and a format in Unicode.
    arrays = {name: array.astype("i8") if array.dtype == "i4" else array for name, array in np.load("a.npz").items()}
    arrays["format"] = np.array(form)
    np.savez("a.npz", **{name: array.astype(array.dtype.newbyteorder(), order="F") for name, array in arrays.items()})
    assert np.array_equal(as_read("a.npz"), dense)


@pytest.mark.skipif(scipy.__version__.startswith("1.12."), reason="SciPy 1.12 has no `coords` and no sparse vectors")
def test_the_unusual_arrays_that_scipy_loads():
    for arrays in [
        CSR | {"data": [1.0, 2.0, 3.0, 4.0], "indices": [1, 0, 1, -5], "indptr": [0, 3, 3]},
        {"format": "coo", "shape": [2, 3], "data": [1.0, 2.0, 3.0], "coords": [[0, 1, 1], [2, 0, 0]]},
        {"format": "dia", "shape": [3, 4], "data": np.arange(1.0, 10).reshape(3, 3), "offsets": [-2, 1, 7]},
        {"format": "dia", "shape": [3, 2], "data": np.arange(1.0, 9).reshape(2, 4), "offsets": [0, -1]},
        CSR | {"data": [], "indices": np.zeros(0, int), "indptr": [0, 0, 0]},
    ]:
        np.savez("a.npz", **arrays)
        assert np.array_equal(as_read("a.npz"), sp.load_npz("a.npz").toarray())
    for vector in (sp.coo_array(WIDE[0]), sp.csr_array(WIDE[0])):
        sp.save_npz("a.npz", vector)
        assert np.array_equal(as_read("a.npz"), WIDE[:1].T)


def test_a_zip64_directory_and_a_pipe(monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    sp.save_npz("a.npz", sp.csr_array(WIDE))
    contents = Path("a.npz").read_bytes()
    assert b"PK\x06\x06" in contents
    run("convert - -o b.npy", input=contents)
    assert np.array_equal(np.load("b.npy"), WIDE)


def test_every_dense_array_is_read():
    for index, code in enumerate(["?", "i1", ">i2", "<i4", ">i8", "u1", "<u2", ">u4", "<u8", ">f4", ">f8", "<c8"]):
        dense = (WIDE * (1 - 2j) if "c" in code else -WIDE if "i" in code else WIDE).astype(code, order="CF"[index % 2])
        with Path("a.npy").open("wb") as file:
            np.lib.format.write_array(file, dense, version=(1 + index % 3, 0))
        assert np.array_equal(as_read("a.npy"), dense)
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.savez_compressed("a.npz", halves)
    run("convert a.npz -o b.npy")
    assert np.array_equal(np.load("b.npy"), halves, equal_nan=True)
    np.save("a.npy", [[2**62 + 1, 2], [3, 4]])
    assert as_read("a.npy").tolist() == [[2**62 + 1, 2], [3, 4]]


@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 2)])
def test_a_solution_has_the_shape_of_its_right_side(shape):
    b = np.arange(np.prod(shape)).reshape(shape) + 1
    sp.save_npz("a.npz", sp.csr_array(DEFINITE))
    np.save("a.npy", DEFINITE.real)
    np.save("b.npy", b)
    for name, matrix in [("a.npz", DEFINITE), ("a.npy", DEFINITE.real)]:
        run(f"solve {name} --rhs b.npy -o x.npy")
        assert np.load("x.npy").shape == shape
        assert_close(np.load("x.npy"), np.linalg.solve(matrix, b))
    run("evolve a.npy --initial b.npy --time 0 -o x.npy")
    assert np.array_equal(np.load("x.npy"), b)


def test_triangles_in_single_precision_may_differ_by_its_rounding():
    matrix = DEFINITE.real.astype(np.float32)
    matrix[0, 1] = np.nextafter(matrix[0, 1], np.float32(2))
    sp.save_npz("a.npz", sp.csr_array(matrix))
    run("solve a.npz")
    sp.save_npz("a.npz", sp.csr_array(matrix.astype(float)))
    assert "not symmetric" in run("solve a.npz", 4)


def test_scipy_loads_both_triangles():
    run("generate elasticity 2 -o a.npz")
    run("generate elasticity 2 -o a.mtx")
    written = sp.load_npz("a.npz")
    written.check_format()
    assert isinstance(written, sp.csc_array) and np.array_equal(written.toarray(), scipy.io.mmread("a.mtx").toarray())
    symmetric, skew = np.tril(DEFINITE) + np.tril(DEFINITE, -1).T, DEFINITE.imag
    for matrix, symmetry in [(DEFINITE, "hermitian"), (symmetric, "symmetric"), (skew, "skew-symmetric"), (WIDE, None)]:
        scipy.io.mmwrite("a.mtx", sp.coo_array(matrix), symmetry=symmetry)
        run("convert a.mtx -o a.npz")
        assert np.array_equal(sp.load_npz("a.npz").toarray(), matrix)
        if symmetry in ("hermitian", "symmetric"):
            run("inverse a.npz --method ldlt -o z.npz")
            assert_close(sp.load_npz("z.npz").toarray(), np.linalg.inv(matrix) * (matrix != 0))


def test_a_conversion_that_would_guess_or_explode_is_refused():
    banner = "%%MatrixMarket matrix coordinate real symmetric\n"
    for text, output, status, words in [
        ("2 2 2\n2 1 3\n1 2 3\n", "b.npz", 4, "ambiguous"),
        ("2000000000 2000000000 1\n1 1 1\n", "b.npz", 5, "without any entry"),
        ("100000 100000 1\n1 1 1\n", "b.npy", 4, "too sparse"),
    ]:
        Path("a.mtx").write_text(banner + text)
        assert words in run(f"convert a.mtx -o {output}", status) and not Path(output).exists()


class Trap:
    """Unpickling this would make a folder."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("arrays", "status", "words"),
    [
        ({"a": np.array([Trap()])}, 3, "pickled"),
        ({"a": sp.csr_matrix(WIDE)}, 3, "save_npz"),
        ({"a": np.ones((2, 2, 2))}, 3, "one or two axes"),
        ({"a": np.array(["1.5"])}, 3, "expected numbers"),
        ({"a": np.zeros(2, "f8,i4")}, 3, "records"),
        ({"a": [1], "b": [2]}, 3, "2 arrays (a, b)"),
        ({}, 3, "without any"),
        (CSR | {"format": "lil"}, 3, "found lil"),
        (CSR | {"format": "coo"}, 3, "`row`"),
        (CSR | {"indices": [0, 2]}, 3, "below 2, found 2"),
        (CSR | {"indices": [-1, 1]}, 3, "found -1"),
        (CSR | {"indices": [0.0, 1.0]}, 3, "expected integers"),
        (CSR | {"indptr": [0, 2, 1]}, 3, "never decrease"),
        (CSR | {"indptr": [0, 1, 3]}, 3, "found 3"),
        (CSR | {"shape": [2**31 - 1, 2]}, 3, "indptr"),
        (CSR | {"shape": [2, 2**31]}, 5, "too many columns"),
        (CSR | {"format": "bsr", "data": np.ones((2, 0, 1))}, 3, "blocks of 0 x 1"),
        (CSR | {"data": [1.0, np.nan]}, 4, "(2, 2)"),
    ],
)
def test_unsound_arrays_are_refused(arrays, status, words):
    np.savez("a.npz", **arrays)
    assert words in run("solve a.npz", status) and not Path("unpickled").exists()


def header(shape, descr="<f8"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


@pytest.mark.parametrize(
    ("contents", "status", "words"),
    [
        (header((2**31,)), 5, "too many rows"),
        (header((2**28, 2**28)) + bytes(80), 3, "cut short"),
        (header((2**40, 2**40)), 3, "a shape"),
        (header((1,)) + bytes(9), 3, "the end"),
        (header((1,), "<f16") + bytes(16), 3, "long doubles"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", 3, "at most 10000"),
        (b"\x93NUMPY\x01\x00\x00\x20" + b"(" * 0x2000, 3, "damaged header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_false_header_is_refused(contents, status, words):
    Path("a.npy").write_bytes(contents)
    assert words in run("info a.npy", status)


def test_a_zip_file_that_is_false_or_expands_enormously_is_refused():
    np.savez_compressed("a.npz", np.zeros(80_000_000, np.int8))
    assert "without compression" in run("info a.npz", 5)
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("a.npy", header((10**9,)))
    assert "bytes that the header declares" in run("info a.npz", 3)
    np.savez("a.npz", np.full(2000, 7, np.int8))
    Path("a.npz").write_bytes(Path("a.npz").read_bytes().replace(b"\7\7\7", b"\7\6\7", 1))
    assert "checksum" in run("info a.npz", 3)
