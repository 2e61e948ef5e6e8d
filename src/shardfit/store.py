"""All storage, local or remote, through fsspec.

A step writes its files into a new folder and then a manifest of their checksums. Without the
manifest it did not happen, so nothing here needs a lock, and no finished file is ever changed.
"""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from shardfit.errors import InputError

MANIFEST = "manifest.json"
MANIFEST_FORMAT = 1

_HDFS_DRIVER = (
    "there is no HDFS driver. Install Java and a Hadoop client with its libhdfs, then set "
    "JAVA_HOME, HADOOP_HOME and CLASSPATH=$(hadoop classpath --glob). Or copy the files here."
)


def is_remote(url: str) -> bool:
    return "://" in url and not url.startswith("file://")


def absolute(location: str | os.PathLike[str], base: str | os.PathLike[str] = ".") -> str:
    """A URL as it is; a path made absolute from the folder `base`."""
    location = os.fspath(location)
    if is_remote(location):
        return location.rstrip("/")
    return os.path.abspath(Path(base, os.path.expanduser(location.removeprefix("file://"))))


def filesystem(url: str) -> Any:
    import fsspec  # only here, so that the estimators run without it

    if not is_remote(url):
        return fsspec.filesystem("file", auto_mkdir=True)
    try:
        # A cached listing hides what other processes have written since.
        return fsspec.url_to_fs(url, use_listings_cache=False)[0]
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {url}: {error}") from None
    except OSError as error:
        if _is_hdfs(url) and re.search("libhdfs|libjvm", str(error)):
            raise InputError(f"Cannot open {url}: {_HDFS_DRIVER}") from None
        raise


def full_url(path: str, beside: str) -> str:
    """The location of a path that the file system of `beside` has listed."""
    if _is_hdfs(beside):  # whose paths leave out the name node
        return f"hdfs://{urlsplit(beside).netloc}{path}"
    return filesystem(beside).unstrip_protocol(path) if is_remote(beside) else path


def _is_hdfs(url: str) -> bool:
    return url.startswith("hdfs://")


def checksum(url: str) -> str:
    with filesystem(url).open(url, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_json(value: Any) -> bytes:
    return (json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()


def check_format(stored: dict[str, Any], newest: int, what: str) -> None:
    if stored["format"] > newest:
        raise InputError(
            f"{what} has format {stored['format']}, and this shardfit reads up to {newest}. "
            "Upgrade shardfit to open it."
        )


@contextmanager
def replacing(url: str) -> Iterator[IO[bytes]]:
    """Writes a file that readers see whole or not at all, and that a failure leaves as it was."""
    if _is_hdfs(url):  # which shows a file while it is being written
        storage, folder = filesystem(url), url.rpartition("/")[0]
        hidden = f"{folder}/.{secrets.token_hex(8)}.partial"
        storage.makedirs(folder, exist_ok=True)
        try:
            with storage.open(hidden, "wb") as file:
                yield file
            storage.mv(hidden, url)
        finally:
            if storage.exists(hidden):
                storage.rm_file(hidden)
        return
    if is_remote(url):  # an object appears only once it is committed
        file = filesystem(url).open(url, "wb", autocommit=False)
        with file:
            yield file
        file.commit()
        return
    path = Path(url)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
        return filesystem(self.url).isfile(self.path(name))

    def read(self, name: str) -> bytes:
        url = self.path(name)
        return filesystem(url).cat_file(url) if is_remote(url) else Path(url).read_bytes()

    def read_json(self, name: str) -> Any:
        return json.loads(self.read(name))

    def write(self, name: str, content: bytes) -> None:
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
        return manifest

    def damage(self) -> str | None:
        """What keeps this folder from matching its manifest, if anything does."""
        try:
            files = dict(self.manifest()["files"])
        except FileNotFoundError:
            return f"{MANIFEST} is missing"
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            return f"{MANIFEST} is unreadable"
        for name, expected in files.items():
            if not self.has(name):
                return f"{name} is missing"
            if checksum(self.path(name)) != expected:
                return f"{name} is damaged"
        return None


class Draft:
    """A new folder that is being written. Its name is random, so no two runs share one."""

    def __init__(self, parent: Folder, prefix: str) -> None:
        self.folder = parent / f"{prefix}-{secrets.token_hex(4)}"
        self._checksums: dict[str, str] = {}

    def write(self, name: str, content: bytes) -> str:
        """Returns the file's checksum."""
        self.folder.write(name, content)
        self._checksums[name] = hashlib.sha256(content).hexdigest()
        return self._checksums[name]

    def finish(self, **facts: Any) -> Folder:
        manifest = {"format": MANIFEST_FORMAT, **facts, "files": self._checksums}
        self.folder.write(MANIFEST, to_json(manifest))
        return self.folder

    def discard(self) -> None:
        storage = filesystem(self.folder.url)
        for name in self._checksums:
            storage.rm_file(self.folder.path(name))
        if not is_remote(self.folder.url) and os.path.isdir(self.folder.url):
            os.rmdir(self.folder.url)
