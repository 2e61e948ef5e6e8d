"""Folders of files with checksums, local or remote.

A step writes its files into a new folder and then a manifest of their checksums. Without the
manifest it did not happen, so nothing here needs a lock, and no finished file is ever changed.
"""

import errno
import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from shardfit.errors import InputError, ShardfitError
from shardfit.storage.filesystems import (
    checksum,
    etag_of,
    explaining_full_disk,
    filesystem,
    full_url,
    is_hdfs,
    is_remote,
    is_s3,
    replacing,
    require_writable_scheme,
)
from shardfit.storage.urls import is_http

MANIFEST = "manifest.json"
MANIFEST_FORMAT = 1
SUSPECT = ".suspect"  # left by a reader that found damage which the ETags did not show
_SEAL = "checksum"  # of the rest of a manifest, whose summary holds digests and metrics


class DamagedError(ShardfitError):
    """A file is not the one that its folder's manifest describes."""


def to_json(value: Any) -> bytes:
    return (json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()


def check_format(stored: dict[str, Any], newest: int, what: str) -> None:
    if stored["format"] > newest:
        raise InputError(
            f"{what} has format {stored['format']}, and this shardfit reads up to {newest}. "
            "Upgrade shardfit to open it."
        )


def require_writable(folder: "Folder") -> None:
    """By trying, so that no work is done whose result cannot be kept. It leaves no file."""
    require_writable_scheme(folder.url)
    try:
        if is_remote(folder.url):
            folder.write(probe := f".{secrets.token_hex(8)}.partial", b"")
            with suppress(OSError):
                filesystem(folder.url).rm_file(folder.path(probe))
        else:
            path = Path(folder.url)
            nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
            with explaining_full_disk(folder.url):
                tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        # HDFS is read-only while it starts, which passes.
        is_read_only = error.errno == errno.EROFS and not is_hdfs(folder.url)
        if is_read_only or isinstance(error, PermissionError | NotADirectoryError):
            reason = f"{error.strerror}." if error.strerror else error
            raise InputError(f"{folder.url} cannot be written: {reason}") from None
        raise


@dataclass(frozen=True)
class Folder:
    url: str

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.path(name))

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def path(self, name: str) -> str:
        return f"{self.url}/{name}"

    def has(self, name: str) -> bool:
        """Raises if the storage cannot say."""
        try:
            return filesystem(self.url).isfile(self.path(name))
        except PermissionError:
            if is_http(self.url):  # where many a server will not admit that a file is missing
                return False
            raise

    def read(self, name: str) -> bytes:
        """The file's bytes, which must match the manifest if there is one that lists the file."""
        expected = None if name == MANIFEST else self._checksums.get(name)
        try:
            content = self._read(name)
        except FileNotFoundError:
            if expected:
                raise self._damaged(f"{self.path(name)} is missing") from None
            raise
        if expected and hashlib.sha256(content).hexdigest() != expected:
            raise self._damaged(f"{self.path(name)} does not match its checksum")
        return content

    def read_json(self, name: str) -> Any:
        return json.loads(self.read(name))

    def write(self, name: str, content: bytes) -> None:
        if is_s3(self.url):  # one request, where a stream takes three
            filesystem(self.url).pipe_file(self.path(name), bytes(content))  # Arrow's too
            return
        with replacing(self.path(name)) as file:
            file.write(content)

    def children(self, prefix: str) -> list["Folder"]:
        try:
            paths = filesystem(self.url).ls(self.url, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        names = sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return [self / name for name in names if name.startswith(prefix)]

    def manifest(self) -> dict[str, Any]:
        manifest = self.read_json(MANIFEST)
        check_format(manifest, MANIFEST_FORMAT, self.path(MANIFEST))
        if manifest.get(_SEAL) not in (None, _seal(manifest)):  # the first releases wrote none
            raise ValueError(f"{self.path(MANIFEST)} does not match its checksum")
        return manifest

    def damage(self) -> str | None:
        """What keeps this folder from matching its manifest, if anything does.

        An object that still has the ETag it was written with is not fetched. `read` checks it.
        """
        try:
            manifest = self.manifest()
            files, written = dict(manifest["files"]), dict(manifest.get("etags", {}))
        except FileNotFoundError:
            return f"{MANIFEST} is missing"
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            return f"{MANIFEST} is unreadable"
        present = self.etags() if written else {}
        for name, expected in files.items():
            if name in present and present[name] == written.get(name) and SUSPECT not in present:
                continue
            if not self.has(name):
                return f"{name} is missing"
            if checksum(self.path(name)) != expected:
                return f"{name} is damaged"
        return None

    def etags(self) -> dict[str, str]:
        """Of every object, with its size. They are opaque: that of a multipart upload is no MD5."""
        if not is_s3(self.url):
            return {}
        return {
            full_url(path, self.url).removeprefix(f"{self.url}/"): etag
            for path, info in filesystem(self.url).find(self.url, detail=True).items()
            if (etag := etag_of(info))
        }

    @cached_property
    def _checksums(self) -> dict[str, str]:
        try:
            stored = json.loads(self._read(MANIFEST))
            return dict(stored["files"]) if stored["format"] <= MANIFEST_FORMAT else {}
        except InputError:
            raise
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return {}  # not a finished folder

    def _read(self, name: str) -> bytes:
        url = self.path(name)
        return filesystem(url).cat_file(url) if is_remote(url) else Path(url).read_bytes()

    def _damaged(self, problem: str) -> DamagedError:
        if is_s3(self.url):
            with suppress(OSError):
                self.write(SUSPECT, b"")
        return DamagedError(f"{problem}. Run its job again, which computes it afresh.")


def _seal(manifest: dict[str, Any]) -> str:
    rest = {name: value for name, value in manifest.items() if name != _SEAL}
    return hashlib.sha256(json.dumps(rest).encode()).hexdigest()


class Draft:
    """A new folder that is being written. Its name is random, so no two runs share one.

    Other processes write into it through `Draft.at`, and the owner then adopts their checksums.
    """

    def __init__(self, parent: Folder, prefix: str) -> None:
        self.folder = parent / f"{prefix}-{secrets.token_hex(4)}"
        self._checksums: dict[str, str] = {}

    @classmethod
    def at(cls, url: str) -> "Draft":
        """Another process's draft, to write files into. Only its owner finishes it."""
        draft = cls.__new__(cls)
        draft.folder, draft._checksums = Folder(url), {}
        return draft

    @property
    def checksums(self) -> dict[str, str]:
        """Of the files written or adopted so far, by name."""
        return dict(self._checksums)

    def write(self, name: str, content: bytes) -> str:
        """Returns the file's checksum."""
        self.folder.write(name, content)
        self._checksums[name] = hashlib.sha256(content).hexdigest()
        return self._checksums[name]

    def adopt(self, checksums: Mapping[str, str]) -> None:
        self._checksums |= checksums

    def finish(self, **facts: Any) -> Folder:
        manifest = {"format": MANIFEST_FORMAT, **facts, "files": self._checksums}
        if etags := self.folder.etags():
            manifest["etags"] = {name: etags[name] for name in self._checksums if name in etags}
        manifest[_SEAL] = _seal(json.loads(to_json(manifest)))  # as a reader will see it
        self.folder.write(MANIFEST, to_json(manifest))
        return Folder(self.folder.url)

    def discard(self) -> None:
        """Also removes what other processes have written into it."""
        if is_hdfs(self.folder.url):  # whose folders would stay
            with suppress(FileNotFoundError):
                filesystem(self.folder.url).rmdir(self.folder.url)
        elif is_remote(self.folder.url):
            storage = filesystem(self.folder.url)
            for path in storage.find(self.folder.url):
                storage.rm_file(path)
        else:
            shutil.rmtree(self.folder.url, ignore_errors=True)


@contextmanager
def temporary_folder(parent: Folder, prefix: str) -> Iterator[Folder]:
    draft = Draft(parent, prefix)
    try:
        yield draft.folder
    finally:
        with suppress(OSError):  # what is left has no manifest, so nothing will use it
            draft.discard()
