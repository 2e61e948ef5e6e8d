"""Saves a trainer's state now and then, so that a retry or a rerun goes on from there.

The folder is named after the train step's cache key, so only the same fit ever finds it.
On a cluster, every process makes the same calls.
"""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from shardfit.errors import ShardfitError
from shardfit.parallel import peers
from shardfit.parallel.packing import pack, unpack
from shardfit.storage.store import Draft, Folder, check_format

log = logging.getLogger(__name__)

FORMAT = 1
_USUAL_SECONDS = 10.0
_LARGEST_COST = 0.02  # as a share of the time


class Checkpoints:
    """With no folder, it keeps nothing."""

    def __init__(self, folder: Folder | None = None, every: float | None = None) -> None:
        self._folder, self._every = folder, every
        self._previous = 0  # how much was done at the last one
        self._wait(cost=0)

    def restore(self, unit: str, suits: Callable[[Any], bool] = lambda _: True) -> Any:
        """The latest state that is whole and suits, or None. `offer` counts in `unit`s."""
        if self._folder is None:
            return None
        names = [found.name for found in self._folder.children("")] if peers.rank() == 0 else []
        for name in reversed(peers.gather(names)[0]):
            found = _read(self._folder / name)
            if all(peers.gather(found is not None and suits(found[1]))):
                assert found is not None
                self._previous, state = found
                log.info("Resuming after %s %d, from a checkpoint.", unit, self._previous)
                return state
        return None

    def offer(self, done: int, state: Callable[[], Any], is_own: bool = False) -> None:
        """Saves `state()` if it is time. That may be anything that `packing.pack` takes.

        It is the first process's or, with `is_own`, each one's, which only it gets back.
        """
        if self._folder is None or not peers.gather(time.monotonic() >= self._due)[0]:
            return
        started = time.monotonic()
        draft = Draft.at(peers.gather(Draft(self._folder, f"{done:09}").folder.url)[0])
        fault = None
        try:
            if is_own or peers.rank() == 0:
                draft.write(f"state-{peers.rank()}", pack(state()))
        except OSError as error:
            fault = str(error)
        outcomes = peers.gather((fault, draft.checksums))
        if peers.rank() == 0:
            self._finish(draft, done, outcomes)
        self._wait(cost=time.monotonic() - started)

    def clear(self) -> None:
        if self._folder:
            self._remove_before(None)
            with suppress(OSError):
                os.rmdir(self._folder.url)

    def _finish(self, draft: Draft, done: int, outcomes: list[Any]) -> None:
        """A checkpoint that cannot be written is no reason to stop training."""
        try:
            for fault, checksums in outcomes:
                if fault:
                    raise OSError(fault)
                draft.adopt(checksums)
            draft.finish(checkpoint={"format": FORMAT, "done": done})
        except OSError as error:
            log.warning("Training goes on, but a checkpoint was not saved: %s", error)
            with suppress(OSError):
                draft.discard()
            return
        self._remove_before(self._previous)  # which stays, in case this one is damaged
        self._previous = done

    def _remove_before(self, done: int | None) -> None:
        assert self._folder is not None
        with suppress(OSError):  # another run of the job may be doing the same
            for found in self._folder.children(""):
                number = found.name.partition("-")[0]
                if number.isdecimal() and (done is None or int(number) < done):
                    Draft.at(found.url).discard()

    def _wait(self, cost: float) -> None:
        usual = max(_USUAL_SECONDS, cost / _LARGEST_COST)
        self._due = time.monotonic() + (usual if self._every is None else self._every)


def _read(folder: Folder) -> tuple[int, Any] | None:
    try:
        manifest = folder.manifest()
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None  # it was never finished
    try:
        check_format(manifest["checkpoint"], FORMAT, folder.url)
        rank = peers.rank() if len(manifest["files"]) > 1 else 0
        if (name := f"state-{rank}") in manifest["files"]:
            return int(manifest["checkpoint"]["done"]), unpack(folder.read(name))
    except (ShardfitError, FileNotFoundError, ValueError, KeyError, TypeError):
        pass
    log.warning("The checkpoint %s is damaged, so it is passed over.", folder.url)
    return None


NO_CHECKPOINTS = Checkpoints()
