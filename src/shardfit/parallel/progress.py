"""Lets a long loop show that it is getting on, since the watch takes no news for a hang."""

import threading

_advanced = threading.Event()


def note_progress() -> None:
    _advanced.set()


def has_progressed() -> bool:
    """Since the last time that this said so."""
    if is_set := _advanced.is_set():
        _advanced.clear()
    return is_set
