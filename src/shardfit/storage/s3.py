"""s3fs, made to wait out an outage, to say what is wrong, and never to guess.

By itself it gives up within seconds, and takes a server that is down for a file that is missing.
"""

import asyncio
import logging
import random
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import ClientError as TransferError
from botocore import exceptions as boto
from fsspec.asyn import sync_wrapper
from s3fs import S3FileSystem

from shardfit.errors import DiskFullError, Outage, Refusal
from shardfit.storage import access
from shardfit.storage.read_ahead import ReadAhead
from shardfit.storage.strict import unless_missing

log = logging.getLogger(__name__)

PATIENCE = 90.0  # seconds, for a server that has answered before
FIRST_PATIENCE = 3.0  # for one that never has, whose address may just be wrong

_NO_ANSWER = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError, TransferError)
_BUSY = re.compile("Throttl|SlowDown|RequestTimeout|TooManyRequests|RequestLimitExceeded")
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired"}
_BAD_KEYS = {
    "AuthorizationHeaderMalformed",
    "InvalidAccessKeyId",
    "InvalidToken",
    "SignatureDoesNotMatch",
}
_WHERE_KEYS_ARE = "They come from storage.credentials, or else from the AWS chain."


class _Denial(Refusal):
    """Of one request. The keys may be good, and allow another."""


def s3_filesystem() -> "PatientS3":
    variables = access.environment()
    key, secret, token = (variables.get(name) or None for name in access.KEYS)
    region = variables.get(access.REGION) or variables.get("AWS_REGION")
    return PatientS3(
        endpoint_url=variables.get(access.ENDPOINT) or variables.get("AWS_ENDPOINT_URL"),
        key=key,
        secret=secret,
        token=token,
        client_kwargs={"region_name": region} if region else {},
        config_kwargs={"retries": {"total_max_attempts": 1}},
        default_cache_type=ReadAhead.name,
        use_listings_cache=False,  # a cached listing hides what other processes have written since
    )


class PatientS3(S3FileSystem):
    retries = 1
    read_timeout = 30
    _has_answered = False

    async def _call_s3(self, method: str, *more: Any, **request: Any) -> Any:
        call = partial(super()._call_s3, method, *more, **request)

        async def whole_call() -> Any:
            response = await call()
            if method == "get_object":  # so that a broken download is tried again too
                async with response["Body"]:
                    response["Body"] = _Downloaded(await response["Body"].read())
            return response

        path = f"{request.get('Bucket', '')}/{request.get('Key') or request.get('Prefix', '')}"
        return await self._patiently(whole_call, path)

    async def _info(self, path: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return await super()._info(path, *args, **kwargs)
        except _Denial:
            return await self._info_by_listing(self._strip_protocol(path))

    async def _info_by_listing(self, path: str) -> dict[str, Any]:
        """The reply to a HEAD gives no reason, and a role for `a/*` may not ask about `a`."""
        bucket, key, _ = self.split_path(path)
        first = partial(self._call_s3, "list_objects_v2", Bucket=bucket, MaxKeys=1)
        with suppress(_Denial):
            for found in (await first(Prefix=key)).get("Contents", ()) if key else ():
                if found["Key"] == key:
                    return found | {"name": path, "size": found["Size"], "type": "file"}
        if not key or (await first(Prefix=f"{key}/")).get("Contents"):
            return {"name": path, "size": 0, "type": "directory"}
        raise FileNotFoundError(path)

    async def _lsdir(self, path: str, *args: Any, **kwargs: Any) -> Any:
        return await self._patiently(partial(super()._lsdir, path, *args, **kwargs), path)

    async def _find(self, path: str, *args: Any, detail: bool = False, **kwargs: Any) -> Any:
        """Without the empty objects that consoles and some servers keep for folders."""
        found = await super()._find(path, *args, detail=True, **kwargs)
        if not kwargs.get("withdirs"):
            found = {k: x for k, x in found.items() if x["type"] == "file" and k[-1] != "/"}
        return found if detail else list(found)

    find = sync_wrapper(_find)

    def _walk(self, path: str, *args: Any, **kwargs: Any) -> Any:
        """By default, a glob would leave out the files of a folder that could not be listed."""
        return super()._walk(path, *args, **kwargs | {"on_error": unless_missing})

    async def _isfile(self, path: str) -> bool:
        try:
            return (await self._info(path))["type"] == "file"
        except FileNotFoundError:
            return False

    async def _patiently(self, call: Callable[[], Awaitable[Any]], path: str) -> Any:
        since, pause = None, 0.2
        while True:
            try:
                result = await call()
            except (Outage, Refusal):
                raise
            except Exception as error:
                if _is_full(error):
                    raise DiskFullError.at(f"s3://{path}") from None
                if _reply(error)[1]:  # a server that is busy is still there
                    self._has_answered = True
                if not (fault := _passing_fault(error)):
                    if refusal := self._refusal(error, path):
                        raise refusal from None  # the server's own reply may quote the key
                    self._has_answered = True
                    raise
            else:
                self._has_answered = True
                return result
            if since is None:
                since = time.monotonic()
                if self._has_answered:
                    log.warning("%s is failing (%s). Waiting for it.", self._server, fault)
            if time.monotonic() - since > (PATIENCE if self._has_answered else FIRST_PATIENCE):
                raise Outage(f"Cannot reach s3://{path}: {self._server} is failing ({fault}).")
            await asyncio.sleep(pause * random.uniform(0.5, 1))  # or all would ask at once
            pause = min(pause * 2, 2.0)

    def _refusal(self, error: Exception, path: str) -> Refusal | None:
        code, status, message = _reply(error)
        bucket = path.partition("/")[0]
        if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
            return Refusal(f"There are no keys for s3://{path}. {_WHERE_KEYS_ARE}")
        if code in _EXPIRED or isinstance(error, boto.SSOError | boto.TokenRetrievalError):
            return Refusal(f"The keys for s3://{path} have expired. Renew them. {_WHERE_KEYS_ARE}")
        if code == "NoSuchBucket":
            return Refusal(f"{self._server} has no bucket {bucket!r}.")
        if code in _BAD_KEYS:
            return Refusal(f"{self._server} does not accept the keys ({code}). {_WHERE_KEYS_ARE}")
        if code.startswith("KMS.") or re.search(r"\bkms:|\bKMS\b|customer master key", message):
            return Refusal(
                f"{self._server} cannot use the KMS key of s3://{path} ({code}: {message}). "
                "Reading needs kms:Decrypt on that key, and writing also kms:GenerateDataKey."
            )
        if status in (401, 403):
            return _Denial(
                f"{self._server} denies access to s3://{path} ({code}): the keys are wrong, or "
                f"lack a right to it or to its KMS key. {_WHERE_KEYS_ARE}"
            )
        if code == "400":  # to a HEAD
            return _Denial(
                f"{self._server} rejects a request for s3://{path}: the keys may have expired, "
                f"or the region may be wrong. {_WHERE_KEYS_ARE}"
            )
        if isinstance(error, boto.SSLError | boto.ProfileNotFound | boto.ParamValidationError):
            return Refusal(f"Cannot open s3://{path}: {error}")
        return None

    @property
    def _server(self) -> str:
        return f"S3 at {self.endpoint_url}" if self.endpoint_url else "S3"


class _Downloaded:
    """Stands in for a response's stream."""

    def __init__(self, content: bytes) -> None:
        self._rest = memoryview(content)

    async def read(self, size: int | None = None) -> bytes:
        part = self._rest[:size]
        self._rest = self._rest[len(part) :]
        return bytes(part)

    def close(self) -> None:
        pass


def _reply(error: Exception) -> tuple[str, int, str]:
    """The server's error code, HTTP status and message, if it gave any."""
    for raised in (error, error.__cause__):
        if isinstance(raised, boto.ClientError):
            status = raised.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            said = raised.response.get("Error", {})
            return said.get("Code") or "", status, said.get("Message") or ""
    return "", 0, ""


def _is_full(error: Exception) -> bool:
    code, status, _ = _reply(error)
    return status == 507 or code == "QuotaExceeded"


def _passing_fault(error: Exception) -> str | None:
    code, status, _ = _reply(error)
    if _BUSY.search(code) or status in (408, 429) or (status >= 500 and status != 501):
        return f"HTTP {status}" if code.isdecimal() else f"HTTP {status} {code}".strip()
    is_silent = isinstance(error, (*_NO_ANSWER, ConnectionError, TimeoutError))
    return "no answer" if is_silent and not isinstance(error, boto.SSLError) else None
