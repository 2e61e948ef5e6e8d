"""All storage, local or remote, through fsspec.

A step writes its files into a new folder and then a manifest of their checksums. Without the
manifest it did not happen, so nothing here needs a lock, and no finished file is ever changed.
"""

import errno
import hashlib
import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from shardfit.errors import DiskFullError, InputError, ShardfitError
from shardfit.storage.urls import is_http, without_query

MANIFEST = "manifest.json"
MANIFEST_FORMAT = 1
SUSPECT = ".suspect"  # left by a reader that found damage which the ETags did not show
_SEAL = "checksum"  # of the rest of a manifest, whose summary holds digests and metrics
_WRITABLE = "s3://", "s3a://", "hdfs://", "memory://"

_HDFS_DRIVER = (
    "there is no HDFS driver. Install Java and a Hadoop client with its libhdfs, then set "
    "JAVA_HOME, HADOOP_HOME and CLASSPATH=$(hadoop classpath --glob). Or copy the files here."
)


class DamagedError(ShardfitError):
    """A file is not the one that its folder's manifest describes."""


@contextmanager
def explaining_full_disk(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError.at(what) from None
        raise


def is_remote(url: str) -> bool:
    return "://" in url and not url.startswith("file://")


def absolute(location: str | os.PathLike[str], base: str | os.PathLike[str] = ".") -> str:
    """A URL as it is; a path made absolute from the folder `base`."""
    location = os.fspath(location)
    if re.match(r"s3a?://(?!arn:)[^/]*[:@]", location):
        raise InputError(
            "An S3 location is s3://BUCKET/PATH, with no keys, host or port in it. "
            "Those go in storage.credentials and storage.endpoint."
        )
    if is_remote(location):
        return location.rstrip("/") if without_query(location) == location else location
    return os.path.abspath(Path(base, os.path.expanduser(location.removeprefix("file://"))))


def filesystem(url: str) -> Any:
    """Its `isfile`, `isdir`, `exists`, `find` and `glob` raise if the storage cannot say."""
    import fsspec  # only here, so that the estimators run without it

    from shardfit.storage.strict import Disk, made_strict

    if not is_remote(url):
        return Disk(auto_mkdir=True)
    try:
        if is_s3(url):
            return _s3(url)
        if is_hdfs(url):
            from shardfit.storage.hdfs import hdfs_filesystem

            return hdfs_filesystem(url)
        if is_http(url):
            from shardfit.storage.web import web_filesystem

            return web_filesystem()
        # A cached listing hides what other processes have written since.
        return made_strict(fsspec.url_to_fs(url, use_listings_cache=False)[0])
    except InputError:
        raise
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {url}: {error}") from None
    except OSError as error:
        if is_hdfs(url) and re.search("libhdfs|libjvm", str(error)):
            raise InputError(f"Cannot open {url}: {_HDFS_DRIVER}") from None
        raise


def _s3(url: str) -> Any:
    try:
        from shardfit.storage.s3 import s3_filesystem
    except ImportError:
        raise InputError(f"Cannot open {url}: install shardfit[s3], which adds s3fs.") from None
    return s3_filesystem()


def full_url(path: str, beside: str) -> str:
    """The location of a path that the file system of `beside` has listed."""
    if is_hdfs(beside):  # whose paths leave out the name node
        return f"hdfs://{urlsplit(beside).netloc}{path}"
    if is_s3(beside):
        return f"{urlsplit(beside).scheme}://{path}"
    return filesystem(beside).unstrip_protocol(path) if is_remote(beside) else path


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def is_hdfs(url: str) -> bool:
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


def require_writable_scheme(url: str) -> None:
    """Other drivers have not been shown to drop a write that fails, and some commit it."""
    if is_remote(url) and not url.startswith(_WRITABLE):
        raise InputError(
            f"{url} cannot be written: shardfit only reads from {url.partition('://')[0]}://. "
            "Write to a disk, s3:// or hdfs://."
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


@contextmanager
def replacing(url: str) -> Iterator[IO[bytes]]:
    """Writes a file that readers see whole or not at all, and that a failure leaves as it was."""
    require_writable_scheme(url)
    if is_hdfs(url):  # which shows a file while it is being written
        storage, folder = filesystem(url), url.rpartition("/")[0]
        hidden = f"{folder}/.{secrets.token_hex(8)}.partial"
        try:
            with explaining_full_disk(url):
                storage.makedirs(folder, exist_ok=True)
                with storage.open(hidden, "wb") as file:
                    yield file
                storage.mv(hidden, url)
        except BaseException:
            with suppress(OSError):
                storage.rm_file(hidden)
            raise
        return
    if is_remote(url):  # an object appears only once it is committed
        file = filesystem(url).open(url, "wb", autocommit=False)
        try:
            with file:
                yield file
            file.commit()
        except BaseException:
            with suppress(OSError):
                file.discard()  # or its parts would be kept, unseen, and paid for
            raise
        return
    path = Path(url)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with explaining_full_disk(url):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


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


def etag_of(info: Mapping[str, Any]) -> str | None:
    etag = info.get("ETag") or info.get("etag")  # as Google's and Azure's drivers spell it
    return "{}:{}".format(etag.strip('"'), info["size"]) if etag else None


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
