"""A folder of scores in parts. The earlier parts stay until all the new ones are written."""

import os
import re
from contextlib import suppress
from typing import Any

from shardfit.errors import InputError, listing
from shardfit.storage.filesystems import filesystem, is_hdfs, is_remote
from shardfit.storage.store import Folder, to_json

# Readers of a data set pass over names like these.
REJECTS, _RESULT, _SUCCESS = "_rejects.csv", "_scores.json", "_SUCCESS"
_OURS = re.compile(r"part-\d+\.(csv|parquet)|_rejects\.csv")


class PartsFolder:
    def __init__(self, url: str) -> None:
        self._folder, self._storage = Folder(url), filesystem(url)
        self.suffix = "csv" if url.lower().endswith(".csv") else "parquet"
        if self._storage.isfile(url):
            raise InputError(f"The scores need a folder at {url}, but that is a file.")
        is_ours = self._folder.has(_RESULT)
        names = [name for name in self._names() if not name.startswith(("_", "."))]
        if others := [name for name in names if not (is_ours and _OURS.fullmatch(name))]:
            raise InputError(
                f"{url} holds {listing(others, 3)}, which scoring did not write. "
                "Choose a new or an empty folder."
            )

    def commit(self, staging: Folder, result: dict[str, Any]) -> None:
        """`_SUCCESS` is absent for as long as old and new parts are mixed."""
        with suppress(FileNotFoundError):
            self._storage.rm_file(self._folder.path(_SUCCESS))
        self._folder.write(_RESULT, to_json({"format": 1, **result}))
        for name in filter(_OURS.fullmatch, self._names()):
            self._storage.rm_file(self._folder.path(name))
        for url in filter(None, [*result["files"], result["rejects"]]):
            self._move(staging.path(Folder(url).name), url)
        self._folder.write(_SUCCESS, b"")

    def _move(self, source: str, target: str) -> None:
        """On S3, `mv` would take brackets in a name for a pattern."""
        if is_hdfs(source):
            self._storage.mv(source, target)
        elif is_remote(source):
            self._storage.cp_file(source, target)
        else:
            os.replace(source, target)

    def _names(self) -> list[str]:
        return [child.name for child in self._folder.children("")]
