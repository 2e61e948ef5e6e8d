"""Finds the files behind a path, and fingerprints them."""

import glob
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from shardfit.errors import InputError
from shardfit.store import checksum, filesystem, is_remote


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

    urls = {storage.unstrip_protocol(path) if is_remote(location) else path for path in paths}
    skipped = tuple(f"{folder}/" for folder in skip if not f"{root}/".startswith(f"{folder}/"))
    files = sorted(
        url
        for url in urls
        if not url.startswith(skipped)
        and not any(part[0] in "._" for part in PurePosixPath(url[len(root) :]).parts)
    )
    if not files:
        raise InputError(f"{key}: there are no data files at {location}.")
    return files


def fingerprint(url: str) -> str:
    """Changes whenever the file's bytes do, even if its size and time stay the same."""
    if is_remote(url):
        info = filesystem(url).info(url)
        if etag := info.get("ETag"):
            return "etag:{}:{}".format(etag.strip('"'), info["size"])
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
