"""The keys of `storage:`."""

import re
from contextlib import AbstractContextManager
from typing import Any

from pydantic import Field, model_validator

from shardfit.job.sections import Section, Text
from shardfit.storage import access

_RULES = {
    "endpoint": (
        r"https?://[^@?#\s/][^@?#\s]*",
        "be a URL such as https://host:9000, with no keys in it",
    ),
    "credentials": (r"([a-z0-9-]+/)?[a-z0-9-]+", "name a Prefect block, such as secret/lake"),
}


class Storage(Section):
    endpoint: Text | None = Field(
        None,
        description="The URL of an S3-compatible server. By default `AWS_ENDPOINT_URL`, or AWS.",
    )
    credentials: Text | None = Field(
        None,
        description="A Prefect block with S3 keys, such as `secret/lake` or "
        "`aws-credentials/lake`. By default, the AWS chain.",
    )

    # Both are checked here, and not as fields, so that the message does not repeat a pasted key.
    @model_validator(mode="before")
    @classmethod
    def _holds_no_key(cls, keys: Any) -> Any:
        for name, (pattern, rule) in _RULES.items() if isinstance(keys, dict) else ():
            value = keys.get(name)
            if value and not (isinstance(value, str) and re.fullmatch(pattern, value)):
                raise ValueError(f"{name} must {rule}")
        return keys

    def use(self) -> None:
        """Makes this the default S3 of this process."""
        access.use(self._variables)

    def in_use(self) -> AbstractContextManager[None]:
        """Inside the block it is this S3, whatever jobs other threads run."""
        return access.using(self._variables)

    def _variables(self) -> access.Variables:
        variables = {}
        if self.credentials:
            from shardfit.job.credentials import read_block  # few jobs need it

            variables = read_block(self.credentials)
        return variables | ({access.ENDPOINT: self.endpoint} if self.endpoint else {})
