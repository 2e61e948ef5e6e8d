"""The keys of `storage:`."""

from pydantic import Field

from shardfit.job.sections import Section, Text


class Storage(Section):
    endpoint: Text | None = Field(
        None,
        description="The URL of an S3-compatible server. By default `AWS_ENDPOINT_URL`, or AWS.",
    )
    credentials: Text | None = Field(
        None, description="The name of a Prefect block with S3 keys. By default, the AWS chain."
    )
