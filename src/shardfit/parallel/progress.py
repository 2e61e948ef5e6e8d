"""Lets a long loop show that it is getting on, since the watch takes no news for a hang."""

import threading
from collections.abc import Callable

# Called after each round or epoch with its number, the most there can be, and its metrics.
Report = Callable[[int, int, dict[str, float]], None]

_advanced = threading.Event()


def note_progress() -> None:
    _advanced.set()


def has_progressed() -> bool:
    """Since the last time that this said so."""
    if is_set := _advanced.is_set():
        _advanced.clear()
    return is_set
