"""Which S3 server this process talks to, and with which keys.

It is that of the job last loaded or run here. Keys live in memory alone: they are in no job,
and so in nothing that is made from one.
"""

import os
from collections.abc import Callable
from functools import cache

Variables = dict[str, str]

KEYS = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
ENDPOINT = "AWS_ENDPOINT_URL_S3"
REGION = "AWS_DEFAULT_REGION"
_PASSED_ON = *KEYS, ENDPOINT, REGION, "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_EC2_METADATA_DISABLED"

_of_job: Callable[[], Variables] = dict


def use(variables: Callable[[], Variables]) -> None:
    """From now on, these stand in for the process's own. They are fetched when first needed."""
    global _of_job
    _of_job = cache(variables)


def environment() -> Variables:
    """The variables with which another process reaches the same storage. Never log them.

    Where there are no keys among them, each process follows the AWS chain of its own machine.
    """
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | _of_job()
