"""A hidden folder beside the scores, for parts that are not yet all there."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shardfit.storage.store import Draft, Folder


@contextmanager
def staging_in(parent: Folder) -> Iterator[Folder]:
    draft = Draft(parent, "_partial")  # readers of a data set pass over a name like this
    try:
        yield draft.folder
    finally:
        with suppress(OSError):
            draft.discard()
