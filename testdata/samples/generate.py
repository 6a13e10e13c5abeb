"""Writes the NumPy files in this folder. Needs numpy."""

from pathlib import Path

import numpy as np  # type: ignore[import-not-found, unused-ignore]

FOLDER = Path(__file__).parent
COUNT = np.arange(24).reshape(2, 3, 4)
ARRAYS = {
    "floats": COUNT.astype("<f4"),
    "fortran": np.asfortranarray(COUNT.astype("<i2")),
    "big_endian": COUNT.astype(">f8"),
    "big_complex": np.array([1 + 2j], ">c8"),
    "half": COUNT.astype("<f2"),
    "flag": np.array(True),
    "empty": np.zeros((0, 3), "<i8", order="F"),
    "unicode": np.array(["a", "\u00e9\u6a21\U0001f600", ""], ">U3"),
    "bytes": np.array([b"ab", b"c"]),
}

np.savez(FOLDER / "stored.npz", allow_pickle=False, **ARRAYS)
np.savez_compressed(FOLDER / "deflated.npz", allow_pickle=False, **ARRAYS)
np.savez(FOLDER / "pickled.npz", text=np.array(["a"], object))
for name in ("fortran", "unicode"):
    np.save(FOLDER / f"{name}.npy", ARRAYS[name])
np.save(FOLDER / "structured.npy", np.zeros(1, [("a", "<i4")]))
np.save(FOLDER / "dates.npy", np.zeros(1, "<M8[s]"))
