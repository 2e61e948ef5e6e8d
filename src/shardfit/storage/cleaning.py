"""Finds what a cache no longer needs, and removes it. Published models keep nothing there."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

from shardfit.errors import InputError
from shardfit.storage import leases
from shardfit.storage.filesystems import filesystem, full_url, is_remote, require_writable_scheme
from shardfit.storage.store import MANIFEST, SUSPECT, Folder, check_format

_KEY, _RANDOM = "(?P<key>[0-9a-f]{24})", "-[0-9a-f]{8}"
_CHECKPOINT = re.compile(f"checkpoints/{_KEY}/[^/]+{_RANDOM}(?=/)")
# A job's own folder may serve as its cache, and models have names of this form too.
_RESULT = re.compile(f"(?!models/|interim/)[^/]+/{_KEY}{_RANDOM}(?=/)")
_SCRATCH = re.compile(f"(?P<key>scratch)/passing{_RANDOM}(?=/)")
_LEASE = re.compile(rf"{leases.FOLDER}/[0-9a-f]{{16}}\.json")
_HALF_WRITTEN = re.compile(r"(.*/)?\.[0-9a-f]{16}\.partial")


class _File(NamedTuple):
    size: int
    modified: float


class _Lease(NamedTuple):
    name: str
    keys: list[str]
    renewed: float
    is_live: bool


@dataclass(frozen=True)
class Entry:
    """A folder of the cache."""

    kind: Literal["result", "draft", "checkpoint"]
    key: str
    folder: Folder
    files: list[str]  # those that shardfit wrote, apart from the manifest
    size: int
    last_used: float
    has_manifest: bool
    has_strangers: bool


@dataclass(frozen=True)
class Cleaning:
    removed: list[Entry]
    in_use: list[Entry]  # old enough, but a run has them


def clean(cache: Folder, seconds: float, dry_run: bool = False) -> Cleaning:
    """Removes what has not been used for this long."""
    require_writable_scheme(cache.url)
    cutoff = time.time() - seconds
    files, known = _files(cache), _leases(cache)
    old = [x for x in _entries(cache, files, known) if x.last_used <= cutoff]
    held = {key for lease in known if lease.is_live for key in lease.keys}
    if not dry_run:
        held |= _remove(cache, [entry for entry in old if entry.key not in held], known)
        _delete(cache, [x.name for x in known if not x.is_live and x.renewed <= cutoff])
    return Cleaning([x for x in old if x.key not in held], [x for x in old if x.key in held])


def _remove(cache: Folder, entries: list[Entry], known: list[_Lease]) -> set[str]:
    """Returns the keys that runs have taken meanwhile, whose entries stay.

    A run takes its lease and then looks for a manifest; this removes the manifests and then looks
    for leases. So at least one of the two sees the other.
    """
    manifests = {}
    for entry in entries:
        with suppress(FileNotFoundError):
            if entry.has_manifest:
                manifests[entry.folder] = entry.folder.read(MANIFEST)
                _delete(entry.folder, [MANIFEST])
    taken = {key for x in _leases(cache) if x.is_live or x not in known for key in x.keys}
    for entry in sorted(entries, key=lambda entry: entry.key not in taken):
        if entry.key not in taken:
            _delete(entry.folder, entry.files)
        # Without its manifest, the next cleaning could not tell a stranger's files from ours.
        if entry.folder in manifests and (entry.key in taken or entry.has_strangers):
            entry.folder.write(MANIFEST, manifests[entry.folder])
        elif entry.key not in taken and not is_remote(cache.url):
            _remove_empty_folders(entry)
    return taken


def _entries(cache: Folder, files: dict[str, _File], known: list[_Lease]) -> Iterator[Entry]:
    by_folder: dict[tuple[str, str], dict[str, _File]] = defaultdict(dict)
    for path, file in files.items():
        if match := _CHECKPOINT.match(path) or _RESULT.match(path) or _SCRATCH.match(path):
            by_folder[match[0], match["key"]][path[match.end() + 1 :]] = file
    last_leased = {key: x.renewed for x in sorted(known, key=lambda x: x.renewed) for key in x.keys}

    for (path, key), present in sorted(by_folder.items()):
        try:
            listed = _listed(cache / path) if MANIFEST in present else None
        except InputError:  # a later release's, or closed to us
            continue
        ours = [
            name
            for name in present
            if listed is None or name in listed or _HALF_WRITTEN.fullmatch(name)
        ]
        has_strangers = len(ours) < len(present)
        if has_strangers and ours == [MANIFEST]:  # cleaned before
            continue
        kind: Any = "checkpoint" if _CHECKPOINT.match(f"{path}/") else "result"
        if kind == "result" and listed is None:
            kind = "draft"
        written = max(file.modified for file in present.values())
        yield Entry(
            kind,
            key,
            cache / path,
            files=[name for name in ours if name != MANIFEST],
            size=sum(present[name].size for name in ours),
            last_used=max(written, last_leased.get(key, 0)) if kind == "result" else written,
            has_manifest=MANIFEST in present,
            has_strangers=has_strangers,
        )


def _listed(folder: Folder) -> set[str] | None:
    try:
        return {*folder.manifest()["files"], MANIFEST, SUSPECT}
    except InputError:
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _leases(cache: Folder) -> list[_Lease]:
    found = []
    for name, file in _files(cache / leases.FOLDER).items():
        if _LEASE.fullmatch(path := f"{leases.FOLDER}/{name}"):
            try:
                stored = cache.read_json(path)
                check_format(stored, leases.FORMAT, cache.path(path))
                is_live = not stored["ended"] and time.time() - file.modified < leases.STALE_AFTER
                keys = [*stored["keys"], "scratch"]  # whose folders could be any live run's
                found.append(_Lease(path, keys, file.modified, is_live))
            except InputError:
                raise
            except (FileNotFoundError, ValueError, KeyError, TypeError):
                continue
    return found


def _files(folder: Folder) -> dict[str, _File]:
    """All below the folder, by their paths from it. Links are someone else's."""
    files, storage = {}, filesystem(folder.url)
    for path, info in storage.find(folder.url, detail=True).items():
        if info["type"] == "file" and not info.get("islink") and not path.endswith("/"):
            modified = info.get("LastModified") or info.get("mtime") or storage.modified(path)
            seconds = modified.timestamp() if isinstance(modified, datetime) else modified
            name = full_url(path, folder.url).removeprefix(f"{folder.url}/")
            files[name] = _File(info["size"], seconds)
    return files


def _delete(folder: Folder, names: list[str]) -> None:
    storage = filesystem(folder.url)

    def delete(name: str) -> None:
        with suppress(FileNotFoundError):  # another cleaning was quicker
            storage.rm_file(folder.path(name))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(delete, names))


def _remove_empty_folders(entry: Entry) -> None:
    folders = [path for path, _, _ in os.walk(entry.folder.url, topdown=False)]
    if entry.kind == "checkpoint":
        folders.append(os.path.dirname(entry.folder.url))
    for path in folders:
        with suppress(OSError):
            os.rmdir(path)
