"""The failures that shardfit tells apart."""

from collections.abc import Iterable
from difflib import get_close_matches


class ShardfitError(Exception):
    """A failure whose message says all that there is to say, so it is shown with no traceback."""


class InputError(ShardfitError, ValueError):
    """A bad job, bad data or a bad model folder. Trying again cannot help."""


class PassingError(ShardfitError):
    """A fault that may be gone on the next try, such as a lost worker."""


class DiskFullError(ShardfitError, OSError):
    """Trying again cannot help until someone has made room."""

    @classmethod
    def at(cls, what: str) -> "DiskFullError":
        return cls(
            f"The disk is full, so {what} was not written. Make room, perhaps with "
            "`shardfit clean`, and run again."
        )


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, naming the known word nearest to a misspelt one."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listing(words: Iterable[object], most: int = 8) -> str:
    """The first few of some names or values, for a message."""
    quoted = [repr(word) for word in words]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
