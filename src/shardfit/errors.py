"""The failures that shardfit tells apart."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# A password may have an unescaped @, /, ? or #. Digits alone after the colon are a port.
# In Azure's URLs, the name before the @ is a container's.
_USER = re.compile(
    r'(?<=://)(?:[^\s"/?#:\[]*:(?!\d*[/?#])(?:(?!://)[^\s"])*|(?<!abfs://)(?<!abfss://)[^\s"/?#]*)@'
)
# In the paths of these file systems, a ? is a wildcard.
_QUERY = re.compile(
    r"""(?i)(\b(?!(?:s3a?|hdfs|gc?s|file|memory)://)[a-z][a-z\d]*://(?:(?!://)[^\n"?])*\?)"""
    r"""([^\s"<>\\]*[^\s"<>\\.,:;')\]])"""
)


class ShardfitError(Exception):
    """A failure whose message says all that there is to say, so it is shown with no traceback."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(redacted(x) if isinstance(x, str) else x for x in args))


class InputError(ShardfitError, ValueError):
    """A bad job, bad data or a bad model folder. Trying again cannot help."""


class PassingError(ShardfitError):
    """A fault that may be gone on the next try, such as a lost worker."""


class Outage(PassingError, ConnectionError):
    """A storage server is down, or too busy."""


class Refusal(InputError, PermissionError):
    """A storage server has answered, and would say the same again."""


class DiskFullError(ShardfitError, OSError):
    """Trying again cannot help until someone has made room."""

    @classmethod
    def at(cls, what: str) -> "DiskFullError":
        return cls(
            f"The disk is full, so {what} was not written. Make room, perhaps with "
            "`shardfit clean`, and run again."
        )


def redacted(text: str) -> str:
    """With `***` for the user, the password and the query's values of every URL in it."""
    text = _USER.sub("***@", text)
    return _QUERY.sub(lambda url: url[1] + "&".join(map(_hidden, url[2].split("&"))), text)


def _hidden(parameter: str) -> str:
    name, _, value = parameter.partition("=")
    return f"{name}=***" if value.strip("=") else "***"  # alone, it may be a token in base64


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
