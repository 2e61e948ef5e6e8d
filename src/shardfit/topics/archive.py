"""A table of counts and some facts about it, as the bytes of one npz file."""

import io
import json
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from shardfit.storage.store import check_format

FORMAT = 1


def packed(counts: csr_array, **facts: Any) -> bytes:
    arrays = {"counts": counts.data, "columns": counts.indices, "starts": counts.indptr}
    narrow = {
        name: values.astype(np.min_scalar_type(values.max(initial=0)))
        for name, values in arrays.items()
    }
    text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
    buffer = io.BytesIO()
    np.savez(buffer, format=FORMAT, shape=counts.shape, facts=text, **narrow)
    return buffer.getvalue()


def unpacked(stored: bytes) -> tuple[csr_array, dict[str, Any]]:
    with np.load(io.BytesIO(stored), allow_pickle=False) as arrays:
        check_format(arrays, FORMAT, "The file of topics")
        cells = arrays["counts"].astype(np.int64), arrays["columns"], arrays["starts"]
        return csr_array(cells, tuple(arrays["shape"])), json.loads(arrays["facts"].tobytes())
