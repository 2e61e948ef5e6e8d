"""Places values along one side of a chart."""

import math
from collections.abc import Sequence

from shardfit.report.blocks import Unit
from shardfit.report.rendering import number

_FINEST = 1e-6  # of the values' size; ticks that were closer would read alike
_LEAST_STEPS = {"number": 0, "share": 1e-6, "count": 1}


class Axis:
    """From a round number to a round number, in about `n_steps` steps."""

    def __init__(
        self,
        values: Sequence[float],
        start: float,
        end: float,
        n_steps: int = 4,
        unit: Unit = "number",
    ) -> None:
        """`start` and `end` are in pixels."""
        low, high = min(values), max(values)
        wanted = max((high - low) / n_steps, _FINEST * max(-low, high), _LEAST_STEPS[unit])
        wanted = wanted if wanted > 1e-300 else 0.25
        power = 10.0 ** math.floor(math.log10(wanted))
        self._step = next(size * power for size in (1, 2, 5, 10, 20) if size * power >= wanted)
        self._first = math.floor(low / self._step + 1e-9)
        self._last = max(math.ceil(high / self._step - 1e-9), self._first + 1)
        self._start, self._end, self._unit = start, end, unit

    def place(self, value: float) -> float:
        share = (value / self._step - self._first) / (self._last - self._first)
        return round(float(self._start + share * (self._end - self._start)), 1)

    def ticks(self) -> list[tuple[str, float]]:
        """Each one's text and place."""
        values = [n * self._step for n in range(self._first, self._last + 1)]
        largest = max(map(abs, values))
        scale, suffix = 1.0, ""
        if self._unit == "share":
            scale, suffix = 0.01, "%"
        elif 1e4 <= largest < 1e12:
            scale, suffix = (1e3, "k") if largest < 1e6 else (1e6, "M")
        return [(number(x / scale, 8) + suffix * bool(x), self.place(x)) for x in values]
