"""Files over HTTP. By itself, fsspec takes any failure for a missing file."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from string import punctuation
from typing import Any
from urllib.parse import quote

from aiohttp import ClientError, ClientResponse, ClientSSLError, TooManyRedirects
from fsspec.asyn import sync_wrapper
from fsspec.implementations.http import HTTPFileSystem

from shardfit.errors import InputError, Outage, Refusal, ShardfitError, redacted
from shardfit.storage.strict import Strict


def web_filesystem() -> "Web":
    return Web(client_kwargs={"raise_for_status": _check_status}, use_listings_cache=False)


class Web(Strict, HTTPFileSystem):
    def encode_url(self, url: str) -> Any:
        """The query goes as it is written, since a signature may be of those very bytes."""
        place, mark, query = url.partition("?")
        encoded = super().encode_url(place)
        return type(encoded)(f"{encoded}{mark}{quote(query, safe=punctuation)}", encoded=True)

    async def _info(self, url: str, **kwargs: Any) -> Any:
        with _explaining(url):
            try:
                return await super()._info(url, **kwargs)
            except FileNotFoundError as error:
                raise (error.__cause__ or error) from None

    async def _ls(self, url: str, detail: bool = True, **kwargs: Any) -> Any:
        with _explaining(url):
            return await super()._ls(url, detail, **kwargs)

    ls = sync_wrapper(_ls)
    isdir = sync_wrapper(HTTPFileSystem._isdir)  # a page with links, which `info` calls a file

    async def _cat_file(self, url: str, *args: Any, **kwargs: Any) -> Any:
        with _explaining(url):
            return await super()._cat_file(url, *args, **kwargs)

    def _open(self, path: str, *args: Any, **kwargs: Any) -> Any:
        with _explaining(path):
            file = super()._open(path, *args, **kwargs)
        file.read = _explaining(path)(file.read)
        return file


async def _check_status(response: ClientResponse) -> None:
    url, status = str((response.history or [response])[0].url), response.status
    if status in (404, 410):
        raise FileNotFoundError(errno.ENOENT, "No such file", redacted(url))
    # We ask for no range beyond the size that we were told, so after 416 the file has shrunk.
    if status in (408, 416, 429) or status >= 500:
        raise Outage(f"Cannot read {url}: the server is failing (HTTP {status}).")
    if status in (401, 403):
        raise Refusal(
            f"Cannot read {url}: access is denied (HTTP {status}). The password or the signature "
            "may be wrong, or have expired."
        )
    if status >= 400:
        raise Refusal(f"Cannot read {url}: the server refuses (HTTP {status}).")


@contextmanager
def _explaining(url: str) -> Iterator[None]:
    """Most of aiohttp's errors are no OSError, so nothing would retry them, and they quote URLs."""
    try:
        yield
    except ShardfitError:
        raise
    except (ValueError, ClientSSLError, TooManyRedirects) as error:
        raise InputError(f"Cannot read {url}: {error}") from None
    except (ClientError, TimeoutError) as error:
        raise Outage(f"Cannot read {url}: {str(error) or 'no answer'}") from None
