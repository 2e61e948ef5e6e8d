"""Prints the reference of job keys: python scripts/job_keys.py > docs/job-keys.md"""

import json
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from shardfit.job.loading import job_keys

HEAD = """\
# Job keys

A job is a YAML or JSON file. Paths are relative to it. An unknown key is an error. The estimators
take the keys of `model` (apart from `algorithm` and `task`) and of `compute` as arguments.

`scripts/job_keys.py` writes this page from the definitions in the code.

| key | default | allowed | meaning |
|---|---|---|---|"""
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤"}


def choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [f"`{choice}`" for choice in get_args(annotation)]
    return [choice for part in get_args(annotation) for choice in choices(part)]


def row(key: str, field: FieldInfo) -> str:
    allowed = choices(field.annotation) + [
        f"{sign} {getattr(limit, name):,}"
        for limit in field.metadata
        for name, sign in BOUNDS.items()
        if hasattr(limit, name)
    ]
    if field.is_required():
        default = "required"
    else:
        is_blank = field.default in (None, []) or key == "name"
        default = "" if is_blank else f"`{json.dumps(field.default)}`".replace('"', "")
    return f"| `{key}` | {default} | {', '.join(allowed)} | {field.description} |"


if __name__ == "__main__":
    print(HEAD, *(row(key, field) for key, field in job_keys() if field.description), sep="\n")
