"""The leading eigenvectors of a matrix that can only be multiplied by: randomised block Krylov.

It starts from random vectors. Each pass adds what its best vectors still get wrong to the space
that it searches, which settles in far fewer passes than plain power iteration does.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import qr

Floats = NDArray[np.float64]

SPARE = 10  # vectors beyond those wanted, which widen the gap that they settle by
TOLERANCE = 1e-6  # of a residual, as a share of its eigenvalue

_KEPT, _ROOM = 2, 4  # in blocks: the space after a restart, and before one
_NOISE = 1e-7  # an eigenvalue below this share of the first is judged as if it were that large


class Estimate(NamedTuple):
    values: Floats  # falling
    vectors: Floats  # as columns
    residual: float  # the largest


def estimates(
    times: Callable[[Floats], Floats], width: int, count_of: Callable[[Floats], int], seed: int
) -> Iterator[Estimate]:
    """One after each pass, until they settle. `count_of` says how many to find, by those so far."""
    random = np.random.default_rng(seed % 2**64)
    space, images = np.empty((width, 0)), np.empty((width, 0))
    fresh = random.standard_normal((width, count_of(np.empty(0)) + SPARE))
    while True:
        fresh = _orthonormal(fresh[:, : width - space.shape[1]], space)
        space, images = np.hstack([space, fresh]), np.hstack([images, times(fresh)])
        values, mix = np.linalg.eigh(space.T @ images)
        values, mix = values[::-1], np.ascontiguousarray(mix[:, ::-1])

        count = count_of(values)
        block = count + SPARE
        vectors = space @ mix[:, :block]
        errors = images @ mix[:, :block] - vectors * values[:block]
        sizes = np.maximum(values[:block], max(_NOISE * values[0], np.finfo(float).tiny))
        residuals = np.linalg.norm(errors, axis=0) / sizes
        n_lacking = max(min(block, width) - len(values), 0)
        worst = float(residuals[:count].max()) if count <= len(values) else 1.0
        yield Estimate(values[:count], vectors[:, :count], worst)
        if worst <= TOLERANCE or len(values) == width:
            return

        more = random.standard_normal((width, n_lacking))
        fresh = np.hstack([errors[:, residuals > TOLERANCE], more])
        if len(values) + fresh.shape[1] > _ROOM * block:
            space, images = space @ mix[:, : _KEPT * block], images @ mix[:, : _KEPT * block]


def _orthonormal(vectors: Floats, space: Floats) -> Floats:
    """Twice, since what is left of a vector that lay almost within the space is mostly rounding."""
    for _ in range(2 if space.size else 1):
        vectors = qr(vectors - space @ (space.T @ vectors), mode="economic", check_finite=False)[0]
    return np.ascontiguousarray(vectors)
