"""A folder of scores in parts. The earlier parts stay until all the new ones are written."""

import os
import re
from contextlib import suppress
from typing import Any

from shardfit.batch_scoring.parts import part_name, rejects_of
from shardfit.errors import InputError, listing
from shardfit.store import Folder, filesystem, is_remote, to_json

_RESULT, _SUCCESS = "_scores.json", "_SUCCESS"  # readers of a data set pass over names like these
_OURS = re.compile(r"_?part-\d+\.(csv|parquet)(\.rejects\.csv)?")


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

    def part(self, number: int) -> str:
        return self._folder.path(part_name(number, self.suffix))

    def rejects(self, number: int) -> str:
        return rejects_of(self._folder.path(f"_{part_name(number, self.suffix)}"))

    def commit(self, staging: Folder, result: dict[str, Any]) -> None:
        """`_SUCCESS` is absent for as long as old and new parts are mixed."""
        with suppress(FileNotFoundError):
            self._storage.rm_file(self._folder.path(_SUCCESS))
        self._folder.write(_RESULT, to_json({"format": 1, **result}))
        for name in filter(_OURS.fullmatch, self._names()):
            self._storage.rm_file(self._folder.path(name))
        rejects = set(result["rejects"])
        for number in range(len(result["files"])):
            staged = staging.path(part_name(number, self.suffix))
            self._move(staged, self.part(number))
            if self.rejects(number) in rejects:
                self._move(rejects_of(staged), self.rejects(number))
        self._folder.write(_SUCCESS, b"")

    def _move(self, source: str, target: str) -> None:
        """Not by `mv`, which on S3 takes brackets in a name for a pattern."""
        if is_remote(source):
            self._storage.cp_file(source, target)
        else:
            os.replace(source, target)

    def _names(self) -> list[str]:
        return [child.name for child in self._folder.children("")]
