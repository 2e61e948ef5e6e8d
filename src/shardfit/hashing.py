"""Randomness as a hash of (seed, purpose, row number), so it cannot depend on sharding."""

import hashlib

import numpy as np
from numpy.typing import NDArray


def row_hashes(seed: int, purpose: str, numbers: NDArray[np.int64]) -> NDArray[np.uint64]:
    """SplitMix64 at each row's number. Distinct rows get distinct hashes."""
    key = int.from_bytes(hashlib.sha256(f"{purpose}:{seed}".encode()).digest()[:8], "little")
    state = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    return state ^ (state >> np.uint64(31))


def row_uniforms(seed: int, purpose: str, numbers: NDArray[np.int64]) -> NDArray[np.float64]:
    """A number in [0, 1) for each row."""
    return np.ldexp((row_hashes(seed, purpose, numbers) >> np.uint64(11)).astype(np.float64), -53)
