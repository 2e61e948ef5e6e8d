"""Follows the processes that share one piece of work, and says which one died or froze."""

import logging
import math
import re
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any

from shardfit.errors import PassingError

Emit = Callable[..., None]
Message = dict[str, Any]

POLL_SECONDS = 0.5
SILENT_SECONDS = 120.0  # a live process sends a beat each second, whatever it is doing
STALL_SECONDS = 1800.0  # live processes may still wait for each other for ever
_GRACE_SECONDS = 1.5  # to hear of the failure that brought on the others
_NETWORK_FAULT = re.compile("Gloo|NCCL|DEADLINE_EXCEEDED|UNAVAILABLE|Address already in use")


class LostWorkers(PassingError):
    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = list(ranks)  # of those to blame, if that is known


class Watch:
    """Only the first process's events and log are passed on, as the others' are the same."""

    def __init__(
        self, names: Sequence[str], on_event: Emit, deadline: float | None, stall: float = math.inf
    ) -> None:
        """`deadline` limits both silence and a lack of progress. With none, `stall` the second."""
        self._names, self._on_event = names, on_event
        self._most_silence, self._most_stall = deadline or SILENT_SECONDS, deadline or stall
        self._clock = self._progressed = 0.0
        self._heard = dict.fromkeys(range(len(names)), 0.0)  # of those that are still running
        self._failures: dict[int, Message] = {}

    def follow(self, poll: Callable[[], Iterable[tuple[int, Message]]]) -> None:
        """Returns when the first process has ended well. `poll` gives ranks and their messages."""
        verdict_time = math.inf
        while 0 in self._heard or self._failures:
            started = time.monotonic()
            messages = list(poll())
            # Time in which this process was itself stopped does not count against the others.
            self._clock += min(time.monotonic() - started, 4 * POLL_SECONDS)
            for rank, message in messages:
                self._hear(rank, message)
            if not self._failures:
                self._require_progress()
                continue
            verdict_time = min(verdict_time, self._clock + _GRACE_SECONDS)
            if not self._heard or self._clock > verdict_time:
                raise self._first_failure()

    def _hear(self, rank: int, message: Message) -> None:
        self._heard[rank] = self._clock
        if "beat" not in message:
            self._progressed = self._clock
        match message:
            case {"event": event} if rank == 0:
                self._on_event(*event)
            case {"log": [name, level, text]} if rank == 0:
                logging.getLogger(name).log(level, "%s", text)
            case {"error": [module, kind, text]}:
                raise getattr(import_module(module), kind)(text)
            case {"fault": [number, kind, text]}:
                text = text.removeprefix(f"[Errno {number}] ")
                fault = PermissionError if kind == "PermissionError" else OSError
                raise fault(number, text) if number else fault(text)
            case {"exit": status}:
                del self._heard[rank]
                if status != 0:
                    self._failures[rank] = message

    def _require_progress(self) -> None:
        silences = {rank: self._clock - heard for rank, heard in self._heard.items()}
        longest, stall = max(silences.values(), default=0), self._clock - self._progressed
        if longest <= self._most_silence and stall <= self._most_stall:
            return
        seconds = min(self._most_stall, max(stall, longest))
        frozen = [rank for rank, silence in silences.items() if silence > max(seconds / 2, 2)]
        if frozen:
            names = " and ".join(self._names[rank] for rank in frozen)
            raise LostWorkers(f"{names} gave no sign of life for {longest:.0f} s.", frozen)
        raise LostWorkers(
            f"There was no progress for {seconds:.0f} s. "
            "If the work is merely slow, raise compute.deadline."
        )

    def _first_failure(self) -> Exception:
        def is_consequence(rank: int) -> bool:
            """A process whose peer is gone gets a network error, or JAX aborts it."""
            status, text = self._failures[rank]["exit"], self._failures[rank]["errors"]
            is_own_exit = status is not None and (status > 0 or status == -signal.SIGABRT)
            return len(self._names) > 1 and is_own_exit and bool(_NETWORK_FAULT.search(text))

        rank = min(self._failures, key=is_consequence)
        name, status, text = self._names[rank], *self._failures[rank].values()
        if is_consequence(rank):
            return LostWorkers(f"{name} lost touch with the others: {text.strip()[-300:]}")
        if status is None:
            return LostWorkers(f"{name} was lost with its machine or its Ray process.", [rank])
        if status > 0:
            return RuntimeError(f"{name} failed:\n{text}")
        hint = " It may have run out of memory." if -status == signal.SIGKILL else ""
        cause = signal.Signals(-status).name
        return LostWorkers(f"{name} was ended by {cause}.{hint}\n{text}".strip(), [rank])
