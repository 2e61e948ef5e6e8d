"""Finds the compiled kernels, which an install without a C++ compiler lacks."""

import ctypes
import logging
from functools import cache
from pathlib import Path

import shardfit
from shardfit.errors import InputError

log = logging.getLogger(__name__)


def library_path() -> Path | None:
    # An editable install has two package folders: the source, and the one built into.
    paths = (Path(folder) / "libshardfit_native.so" for folder in shardfit.__path__)
    return next((path for path in paths if path.exists()), None)


@cache
def library() -> ctypes.CDLL | None:
    path = library_path()
    if path is None:
        log.warning(
            "shardfit was installed without its native kernels, so it is on the slow path. "
            "Install a C++17 compiler and reinstall shardfit to get them."
        )
        return None
    return ctypes.CDLL(str(path))


def use_native(choice: str, platform: str = "cpu") -> bool:
    """Settles the setting `kernels`: auto, native or plain."""
    available = choice != "plain" and platform == "cpu" and library() is not None
    if choice == "native" and not available:
        raise InputError(f"kernels is 'native', but this install has none for the {platform}.")
    return available
