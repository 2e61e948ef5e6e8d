"""Describes columns of numbers to native code, which reads them where they lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def column_records(columns: Sequence[NDArray[Any]]) -> NDArray[np.int64]:
    """A NumberColumn of native/common/columns.h for each. The caller keeps the columns alive."""
    assert all(column.dtype in (np.float32, np.float64) for column in columns)
    return np.array([(x.ctypes.data, x.strides[0], x.itemsize) for x in columns], np.int64)
