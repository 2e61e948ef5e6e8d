"""Judges rounds by a validation metric: when to lower the rate, when to stop, and what to keep."""

import logging
import math

from shardfit.trees.params import BoostingParams

log = logging.getLogger(__name__)

_LEAST_RATE = 1e-8


class Schedule:
    """Rounds count from 1. Without `can_judge`, all of them run at one rate and are kept."""

    def __init__(self, params: BoostingParams, can_judge: bool, higher_is_better: bool) -> None:
        self._params, self._sign = params, -1 if higher_is_better else 1
        self._stop_after = params.early_stopping * can_judge
        self._decay_after = params.decay_after * can_judge
        keeps_best = params.early_stopping > 0 if params.keep_best is None else params.keep_best
        self._keeps_best = can_judge and keeps_best
        assert params.learning_rate is not None
        self.learning_rate = self._first_rate = params.learning_rate
        self.rounds_done = self._best_round = 0
        self._best = math.inf

    def observe(self, value: float) -> None:
        self.rounds_done += 1
        margin = self._params.min_improvement * abs(self._best) if self._best_round else 0
        if not self._best_round or self._sign * value < self._best - margin:
            self._best_round, self._best = self.rounds_done, self._sign * value
        elif self._decay_after and self._stale % self._decay_after == 0:
            self.learning_rate *= self._params.decay_factor
            log.info(
                "After round %d, the learning rate is %.3g.", self.rounds_done, self.learning_rate
            )

    @property
    def sure_rounds(self) -> int:
        """How many more rounds will run at this rate, whatever their metrics."""
        limits = [self._params.rounds - self.rounds_done]
        if self._stop_after:
            limits.append(self._stop_after - self._stale)
        if self._decay_after:
            is_spent = self.learning_rate < min(_LEAST_RATE, self._first_rate)
            limits.append(0 if is_spent else self._decay_after - self._stale % self._decay_after)
        return min(limits)

    def rounds_to_keep(self) -> int:
        if not self._keeps_best:
            return self.rounds_done
        log.info("Keeping the best round, %d of %d.", self._best_round, self.rounds_done)
        return self._best_round

    @property
    def _stale(self) -> int:
        return self.rounds_done - self._best_round
