"""Prints the reference of job keys: python scripts/job_keys.py > docs/job-keys.md"""

import json
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from shardfit.job.loading import job_keys
from shardfit.job.model_section import MODEL_SECTIONS, ModelSection

HEAD = """\
# Job keys

A job is a YAML or JSON file. Paths are relative to it. An unknown key is an error. The estimators
take the keys of `model` (apart from `algorithm`, `task` and `start_from`) and of `compute` as
arguments.

`scripts/job_keys.py` writes this page from the definitions in the code."""
COLUMNS = "| key | default | allowed | meaning |\n|---|---|---|---|"
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [f"`{choice}`" for choice in get_args(annotation)]
    return [choice for part in get_args(annotation) for choice in choices(part)]


def row(key: str, field: FieldInfo) -> str:
    if key == "model.algorithm":
        field = ModelSection.model_fields["algorithm"]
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


def main() -> None:
    rows = {
        name: [row(key, field) for key, field in job_keys(name) if field.description]
        for name in MODEL_SECTIONS
    }
    common = [line for line in rows["gbt"] if all(line in own for own in rows.values())]
    print(HEAD, "\n## Every job\n", COLUMNS, *common, sep="\n")
    for name, own in rows.items():
        print(f"\n## With `algorithm: {name}`\n", COLUMNS, sep="\n")
        print(*(line for line in own if line not in common), sep="\n")


if __name__ == "__main__":
    main()
