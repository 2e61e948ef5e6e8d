"""HDFS through Arrow, made to tell an outage from a missing file, and to lose no file in a move."""

import errno
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from fsspec.implementations.arrow import HadoopFileSystem
from pyarrow.fs import FileSelector

from shardfit.storage.strict import Strict


def hdfs_filesystem(url: str) -> "Hdfs":
    return Hdfs(**Hdfs._get_kwargs_from_urls(url), use_listings_cache=False)


class Hdfs(Strict, HadoopFileSystem):
    """A rename cannot replace a file, so Arrow would delete that first.

    We set it aside instead. Readers find it there until the new file is in its place.
    """

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return self._here_or_aside(self._confirmed_info, path)

    def modified(self, path: str) -> Any:
        return self.info(path)["mtime"]

    def ls(self, path: str, detail: bool = False, **kwargs: Any) -> Any:
        if (found := self.info(path))["type"] == "file":  # which Arrow refuses to list
            return [found if detail else found["name"]]
        return super().ls(path, detail, **kwargs)

    def mv(self, path1: str, path2: str, **_: Any) -> None:
        self.makedirs(self._parent(path2), exist_ok=True)
        with suppress(FileNotFoundError):
            if self._confirmed_info(path2)["type"] == "file":
                self._rename(path2, _aside(path2))
        try:
            self._rename(path1, path2)
        except OSError:
            with suppress(OSError):
                if self.info(path2)["name"] == self._strip_protocol(_aside(path2)):
                    self._rename(_aside(path2), path2)
            raise
        with suppress(OSError):  # it is hidden, and the new file comes first
            self._delete(_aside(path2))

    def rm_file(self, path: str) -> None:
        with suppress(FileNotFoundError):  # or it would take the file's place
            self._delete(_aside(path))
        self._delete(path)

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> Any:
        open_file = partial(super()._open, mode=mode, **kwargs)
        return self._here_or_aside(open_file, path) if mode == "rb" else open_file(path)

    def _here_or_aside(self, look: Callable[[str], Any], path: str) -> Any:
        for place in (path, _aside(path)):
            with suppress(FileNotFoundError):
                return look(place)
        return look(path)  # the move may have ended meanwhile

    def _confirmed_info(self, path: str) -> dict[str, Any]:
        """Arrow says "not found" on any error. A listing gives the true one."""
        for _ in range(3):
            with suppress(FileNotFoundError):
                return super().info(path)
            try:
                self.fs.get_file_info(FileSelector(self._strip_protocol(path)))
            except OSError as error:
                if error.errno:  # with none, it has found a file there after all
                    raise
        raise OSError(errno.EIO, "HDFS cannot say whether this exists", path)

    def _rename(self, source: str, target: str) -> None:
        try:
            super().mv(source, target)
        except OSError:
            self._confirmed_info(source)  # one that is missing gives EIO
            raise

    def _delete(self, path: str) -> None:
        try:
            super().rm_file(path)
        except OSError:
            self._confirmed_info(path)  # one that is missing gives EIO
            raise


def _aside(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{name}.replaced"
