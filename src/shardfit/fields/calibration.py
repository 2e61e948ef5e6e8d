"""A rising curve from a binary model's probability to the rate that held-out rows showed."""

import hashlib
import json
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Literal

from shardfit.data.algebra import Term, total


@dataclass(frozen=True)
class Calibration:
    kind: Literal["sigmoid", "isotonic"]
    set: str  # whose rows it was fitted on
    # A sigmoid is a line in the log odds, of a score that is held `floor` away from 0 and 1.
    slope: float = 1.0
    intercept: float = 0.0
    floor: float = 0.0
    # An isotonic curve is straight between these, whose scores run from 0 to 1.
    points: list[list[float]] | None = None

    def of(self, chance: Term) -> Term:
        if self.points is None:
            held = chance.clip(self.floor, 1 - self.floor)
            return ((held / (1 - held)).call("ln") * self.slope + self.intercept).sigmoid()
        rises = [
            (chance.clip(start, end) - start) * ((high - low) / (end - start))
            for (start, low), (end, high) in pairwise(self.points)
        ]
        return (total(rises) + self.points[0][1]).clip(0, 1)

    def digest(self, of_learned: str) -> str:
        return hashlib.sha256(json.dumps([of_learned, asdict(self)]).encode()).hexdigest()
