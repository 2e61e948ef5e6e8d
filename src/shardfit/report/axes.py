"""Places values along one side of a chart."""

import math
from collections.abc import Sequence

_FINEST = 1e-6  # of the values' size; ticks that were closer would read alike


class Axis:
    """From a round number to a round number, in about `n_steps` steps."""

    def __init__(
        self, values: Sequence[float], start: float, end: float, n_steps: int = 4, least: float = 0
    ) -> None:
        """`start` and `end` are in pixels, and `least` is the smallest step."""
        low, high = min(values), max(values)
        wanted = max((high - low) / n_steps, _FINEST * max(-low, high), least)
        wanted = wanted if wanted > 1e-300 else 0.25
        power = 10.0 ** math.floor(math.log10(wanted))
        self._step = next(size * power for size in (1, 2, 5, 10, 20) if size * power >= wanted)
        self._first = math.floor(low / self._step + 1e-9)
        self._last = max(math.ceil(high / self._step - 1e-9), self._first + 1)
        self._start, self._end = start, end

    def place(self, value: float) -> float:
        share = (value / self._step - self._first) / (self._last - self._first)
        return round(float(self._start + share * (self._end - self._start)), 1)

    def ticks(self) -> list[tuple[float, float]]:
        """Each one's value and place."""
        values = [n * self._step for n in range(self._first, self._last + 1)]
        return [(value, self.place(value)) for value in values]
