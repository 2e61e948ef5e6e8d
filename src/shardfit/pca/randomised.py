"""The leading eigenvectors of a matrix that can only be multiplied by: randomised block Krylov.

It starts from random vectors. Each pass adds what its best vectors still get wrong to the space
that it searches, which settles in far fewer passes than plain power iteration does.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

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


class Search:
    """The caller multiplies `fresh` by the matrix, and hands that to `learn`, until it is None."""

    def __init__(self, width: int, count_of: Callable[[Floats], int], seed: int) -> None:
        """`count_of` says how many eigenvalues to find, by those so far."""
        self._count_of, self._random = count_of, np.random.default_rng(seed % 2**64)
        self._space, self._images = np.empty((width, 0)), np.empty((width, 0))
        self.fresh: Floats | None = None
        self._propose(self._random.standard_normal((width, count_of(np.empty(0)) + SPARE)))

    def learn(self, product: Floats) -> Estimate:
        assert self.fresh is not None
        space = self._space = np.hstack([self._space, self.fresh])
        images = self._images = np.hstack([self._images, product])
        values, mix = np.linalg.eigh(space.T @ images)
        values, mix = values[::-1], np.ascontiguousarray(mix[:, ::-1])

        width, count = len(space), self._count_of(values)
        block = count + SPARE
        vectors = space @ mix[:, :block]
        errors = images @ mix[:, :block] - vectors * values[:block]
        sizes = np.maximum(values[:block], max(_NOISE * values[0], np.finfo(float).tiny))
        residuals = np.linalg.norm(errors, axis=0) / sizes
        worst = float(residuals[:count].max()) if count <= len(values) else 1.0

        self.fresh = None
        if worst > TOLERANCE and len(values) < width:
            more = self._random.standard_normal((width, max(min(block, width) - len(values), 0)))
            wanted = np.hstack([errors[:, residuals > TOLERANCE], more])
            if len(values) + wanted.shape[1] > _ROOM * block:
                kept = mix[:, : _KEPT * block]
                self._space, self._images = space @ kept, images @ kept
            self._propose(wanted)
        return Estimate(values[:count], vectors[:, :count], worst)

    def state(self) -> list[Any]:
        return [self._space, self._images, self.fresh, self._random.bit_generator.state]

    def restore(self, state: list[Any]) -> None:
        self._space, self._images, self.fresh, self._random.bit_generator.state = state

    def _propose(self, vectors: Floats) -> None:
        width, size = self._space.shape
        self.fresh = _orthonormal(vectors[:, : width - size], self._space)


def _orthonormal(vectors: Floats, space: Floats) -> Floats:
    """Twice, since what is left of a vector that lay almost within the space is mostly rounding."""
    for _ in range(2 if space.size else 1):
        vectors = qr(vectors - space @ (space.T @ vectors), mode="economic", check_finite=False)[0]
    return np.ascontiguousarray(vectors)
