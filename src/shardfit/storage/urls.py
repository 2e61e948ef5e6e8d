"""How a URL is kept on record: with no secret, and still telling one file from another."""

import hashlib
import re
from typing import Any

from shardfit.errors import redacted

# The names of a query's parameters that grant access, and so may change while the file does not.
_GRANTS = re.compile(
    r"(?i).*(sig|token|key|auth|secret|pass|pw|cred|expir|policy|nonce|hmac).*|x-(amz|goog)-.*"
    r"|s(e|t|p|v|r|s|rt|pr|ip|k\w+)|googleaccessid"  # Azure's and Google's signatures
)


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def without_query(url: str) -> str:
    return url.partition("?")[0] if is_http(url) else url


def without_secrets(value: Any) -> Any:
    """Nested keys and values, with each text that is a URL redacted."""
    if isinstance(value, dict):
        return {without_secrets(key): without_secrets(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(x) for x in value]
    is_url = isinstance(value, str) and re.match(r"[\w+:]+://", value)
    return redacted(value) if is_url else value


def recorded(url: str) -> str:
    """Redacted. A short hash stands for the parameters that choose the file, such as `?table=a`."""
    if (shown := redacted(url)) in (url, url.rpartition("#")[0]):  # the last is as recorded
        return url
    parameters = url.partition("?")[2].split("&")
    choice = "&".join(sorted(x for x in parameters if not _GRANTS.fullmatch(x.partition("=")[0])))
    return f"{shown}#{hashlib.sha256(choice.encode()).hexdigest()[:6]}" if choice else shown


def place_of(url: str) -> str:
    """The same for one file, whoever signed for it, and whether or not `url` is as recorded."""
    return re.sub(r"(?<=://)\*\*\*@|\?[^#]*\*\*\*", "", recorded(url))
