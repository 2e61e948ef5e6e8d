"""Finds the files behind a path, and fingerprints them."""

import glob
import os
from collections.abc import Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from shardfit.errors import InputError
from shardfit.storage.store import checksum, etag_of, filesystem, full_url, is_remote

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find_files(location: str, key: str, skip: Sequence[str] = ()) -> list[str]:
    """The files of a file, folder or glob, in name order. `key` names the setting, for errors.

    Hidden files, markers such as `_SUCCESS`, and all that is under `skip` are passed over.
    """
    storage = filesystem(location)
    if storage.isfile(location):
        return [location]
    root, pattern = _split_glob(storage, location)
    if pattern:
        matches = storage.glob(f"{glob.escape(root)}/{pattern}")
        paths = [path for match in matches for path in storage.find(match)]
    elif storage.isdir(root):
        paths = storage.find(root)
    else:
        raise InputError(f"{key}: {location} does not exist.")

    urls = {full_url(path, location) for path in paths}
    skipped = tuple(f"{folder}/" for folder in skip if not f"{root}/".startswith(f"{folder}/"))
    files = sorted(
        url
        for url in urls
        if not url.startswith(skipped) and not is_hidden(PurePosixPath(url[len(root) :]))
    )
    if not files:
        raise InputError(f"{key}: there are no data files at {location}.")
    return files


def file_names(urls: Sequence[str]) -> list[str]:
    """Below the folder that has them all."""
    folders = zip(*(url.split("/")[:-1] for url in urls), strict=False)
    start = sum(len(level[0]) + 1 for level in takewhile(lambda x: len(set(x)) == 1, folders))
    return [os.fsencode(url[start:]).decode(errors="replace") for url in urls]


def is_hidden(path: PurePosixPath) -> bool:
    """Also `~$book.xlsx`, which Excel keeps while it has a workbook open."""
    return any(part.startswith((".", "_", "~$")) for part in path.parts)


def header_file(url: str, header: bool | str | None) -> str | None:
    """The file that names this one's columns: `data.header`, or else a `.pig_header` beside it."""
    if isinstance(header, str):
        if not filesystem(header).isfile(header):
            raise InputError(f"data.header must be true, false or a file, but {header} is none.")
        return header
    beside = f"{url.rpartition('/')[0]}/.pig_header"
    return beside if header is not True and filesystem(url).isfile(beside) else None


def partition_of(url: str) -> dict[str, str]:
    """The keys and values of the Hive folders, such as `year=2024`, that lead to a file."""
    folders = takewhile(lambda name: "=" in name[1:], reversed(url.split("/")[:-1]))
    pairs = [name.split("=", 1) for name in reversed(list(folders))]
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def fingerprint(url: str) -> str:
    """Changes whenever the file's bytes do, even if its size and time stay the same."""
    if is_remote(url) and (etag := etag_of(filesystem(url).info(url))):
        return f"etag:{etag}"
    try:
        return f"sha256:{checksum(url)}"
    except PermissionError:
        raise InputError(f"{url} cannot be read: permission denied.") from None


def _split_glob(storage: Any, location: str) -> tuple[str, str]:
    """The literal folder and the pattern below it. A folder that exists is never a pattern."""
    parts = location.split("/")
    for count, part in enumerate(parts):
        if glob.has_magic(part) and not storage.isdir("/".join(parts[: count + 1])):
            return "/".join(parts[:count]), "/".join(parts[count:])
    return location, ""
