"""Writes the samples in `files` with NumPy and SciPy themselves. Every one holds the same matrix."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

FILES = Path(__file__).parent / "files"
A = np.array([[4, 1, 0, 0], [2, 5, 0, 3], [0, 0, 6, 0], [0, 7, 0, 8]])

for name, matrix in {
    "csc": sp.csc_array(A.astype(np.float64)),
    "csr": sp.csr_matrix(A.astype(np.complex64)),
    "coo": sp.coo_array(A.astype(np.int64)),
    "bsr": sp.bsr_array(A.astype(np.float32), blocksize=(2, 1)),
    "dia": sp.dia_array(A.astype(np.uint8)),
}.items():
    sp.save_npz(FILES / name, matrix, compressed=False)
sp.save_npz(FILES / "compressed", sp.csr_array(A.astype(np.float64)))
np.savez(FILES / "one", A.astype(">i2"))
np.save(FILES / "rows", A.astype(np.float16))
with (FILES / "columns.npy").open("wb") as file:
    np.lib.format.write_array(file, np.asfortranarray(A.astype(">c16")), version=(3, 0))
