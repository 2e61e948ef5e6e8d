"""Turns JSON-like values that hold NumPy arrays into bytes and back, with no pickle."""

import io
import json
from typing import Any

import numpy as np

_ARRAY = "__array__"


def pack(value: Any) -> bytes:
    """Tuples come back as lists, and NumPy's scalars as Python's. Floats keep every bit."""
    arrays: list[Any] = []

    def set_aside(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        arrays.append(np.asarray(item))
        return {_ARRAY: True}

    buffer = io.BytesIO()
    buffer.write(json.dumps(value, default=set_aside).encode() + b"\n")
    for array in arrays:
        np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def unpack(packed: bytes) -> Any:
    buffer = io.BytesIO(packed)

    def with_array(item: dict[str, Any]) -> Any:
        return np.load(buffer, allow_pickle=False) if item == {_ARRAY: True} else item

    return json.loads(buffer.readline(), object_hook=with_array)
