"""Which S3 server to talk to, and with which keys.

A running job has its own. Outside one, it is that of the job last loaded or run in this process.
Keys live in memory alone: they are in no job, and so in nothing that is made from one.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

Variables = dict[str, str]

KEYS = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
ENDPOINT = "AWS_ENDPOINT_URL_S3"
REGION = "AWS_DEFAULT_REGION"
_PASSED_ON = *KEYS, ENDPOINT, REGION, "AWS_ENDPOINT_URL", "AWS_REGION", "AWS_EC2_METADATA_DISABLED"

_of_last_job: Callable[[], Variables] = dict
_of_running_job: ContextVar[Callable[[], Variables] | None] = ContextVar("storage", default=None)


def use(variables: Callable[[], Variables]) -> None:
    """From now on, these stand in for the process's own. They are fetched when first needed."""
    global _of_last_job
    _of_last_job = cache(variables)


@contextmanager
def using(variables: Callable[[], Variables]) -> Iterator[None]:
    use(fetch := cache(variables))
    token = _of_running_job.set(fetch)
    try:
        yield
    finally:
        _of_running_job.reset(token)


def environment() -> Variables:
    """The variables with which another process reaches the same storage. Never log them.

    Where there are no keys among them, each process follows the AWS chain of its own machine.
    """
    of_job = _of_running_job.get() or _of_last_job
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | of_job()
