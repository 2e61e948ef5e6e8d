"""BLAS's symmetric product, called so that it lets go of the GIL, as `scipy.linalg.blas` does not.

NumPy's `a.T @ a` would do, but it cannot add to a sum, and mirrors its result each time.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cython_blas


def add_gram(total: NDArray[Any], rows: NDArray[Any]) -> None:
    """Adds rows.T @ rows to the lower triangle of `total`."""
    n_rows, width = rows.shape
    assert total.shape == (width, width)
    assert total.dtype == rows.dtype
    assert total.flags.c_contiguous
    assert rows.flags.c_contiguous
    n, k, one = ctypes.c_int(width), ctypes.c_int(n_rows), np.ones(1, rows.dtype)
    arguments = n, k, one, rows, n, one, total, n
    pointers = [x.ctypes.data if isinstance(x, np.ndarray) else ctypes.byref(x) for x in arguments]
    _routine({"f": "ssyrk", "d": "dsyrk"}[rows.dtype.char])(b"U", b"N", *pointers)


@cache
def _routine(name: str) -> Any:
    """SciPy publishes each routine's address in a capsule, for Cython and Numba."""
    capsule, api = cython_blas.__pyx_capi__[name], ctypes.pythonapi
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = prototype(("PyCapsule_GetPointer", api))(capsule, name_of(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(address)
