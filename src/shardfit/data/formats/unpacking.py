"""Opens a file's bytes, through whatever compression its first ones show."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from shardfit.data.files import is_hidden
from shardfit.errors import InputError, ShardfitError, listing
from shardfit.storage.filesystems import filesystem

ZIP = b"PK\x03\x04"

_DAMAGE = (
    *(pa.ArrowException, OSError, EOFError, UnicodeError),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile),
)


@contextmanager
def opened(url: str) -> Iterator[Any]:
    """Signs of damage, here or in the caller's block, become an InputError that names the file."""
    try:
        with filesystem(url).open(url, "rb") as file, _unpacked(file, url) as content:
            yield content
    except _DAMAGE as error:
        if isinstance(error, ShardfitError) or _is_passing(error):
            raise
        raise InputError(f"{url} cannot be read: {str(error).strip():.300}") from None


def _unpacked(file: Any, url: str) -> Any:
    start = file.read(10)
    file.seek(0)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P\x90)", start):
        return bz2.BZ2File(file)
    if start.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(file)
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", start):
        return io.BufferedReader(pa.CompressedInputStream(file, "zstd"))
    return _only_member(file, url) if start.startswith(ZIP) else file


def _only_member(file: Any, url: str) -> Any:
    archive = zipfile.ZipFile(file)
    if "xl/workbook.xml" in archive.namelist():  # which its own reader unpacks
        file.seek(0)
        return file
    files = [member.filename for member in archive.infolist() if not member.is_dir()]
    names = [name for name in files if not is_hidden(PurePosixPath(name))] or files
    if len(names) != 1:
        raise InputError(
            f"{url} must hold one file, but it holds {listing(names) or 'none'}. "
            "Unpack it, and name the file or the folder that has the table."
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise zipfile.BadZipFile(error) from None


def _is_passing(error: Exception) -> bool:
    """Tells trouble with the storage from a damaged file, which Arrow also calls an OSError."""
    if isinstance(error, PermissionError | FileNotFoundError):
        return False
    is_network = isinstance(error, ConnectionError | TimeoutError)
    return is_network or isinstance(error, MemoryError) or getattr(error, "errno", None) is not None
