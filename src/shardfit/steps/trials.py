"""Draws settings from `search.space`, through Optuna's ask and tell."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from shardfit.job.schema import Job
from shardfit.job.search_section import Keys
from shardfit.parameters import alternatives

_RANDOM_TRIALS = 8
_DIGITS = 3


class Trials:
    def __init__(self, job: Job) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space = dict(sorted(job.search.space.items()))  # PostgreSQL keeps no order of keys
        self._ranges = {key: _distribution(job, key, own) for key, own in self._space.items()}
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, constant_liar=True, seed=job.seed % 2**32
        )
        self._study = optuna.create_study(sampler=sampler)
        self._asked: list[optuna.Trial] = []

    def ask(self, count: int) -> list[Keys]:
        self._asked = [self._study.ask(self._ranges) for _ in range(count)]
        return [{key: self._value(key, x) for key, x in own.params.items()} for own in self._asked]

    def tell(self, losses: Sequence[float]) -> None:
        """Of the trials last asked for. That of one which failed is infinite."""
        for trial, loss in zip(self._asked, losses, strict=True):
            self._study.tell(trial, loss)

    def _value(self, key: str, drawn: Any) -> Any:
        if isinstance(values := self._space[key], list):
            return values[drawn]
        if isinstance(drawn, int):
            return drawn
        short = float(f"{drawn:.{_DIGITS}g}")  # for people to read, and to copy into a job
        is_narrow = values["high"] - values["low"] < 10 ** (2 - _DIGITS) * abs(drawn)
        return drawn if is_narrow else min(max(short, values["low"]), values["high"])


def _distribution(job: Job, key: str, values: Any) -> BaseDistribution:
    if isinstance(values, list):  # by place, since Optuna takes no list as a choice
        return CategoricalDistribution(range(len(values)))
    # By the key's type, so that a share from 0 to 1 is not taken for a whole number.
    is_whole = float not in alternatives(job.algorithm.params.__dataclass_fields__[key].type)
    low, high, log = values["low"], values["high"], bool(values.get("log"))
    return (
        IntDistribution(int(low), int(high), log) if is_whole else FloatDistribution(low, high, log)
    )
