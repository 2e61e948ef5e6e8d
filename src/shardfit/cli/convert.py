"""shardfit convert"""

import io
import sys
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML

from shardfit.job.loading import converted_keys
from shardfit.job.parsing import MAX_JOB_BYTES, too_large


def convert(job_file: str, overrides: Sequence[str]) -> None:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style, yaml.width = False, MAX_JOB_BYTES
    yaml.allow_unicode = (sys.stdout.encoding or "").lower() == "utf-8"  # as job files are read
    yaml.Representer = type("Representer", (yaml.Representer,), {})
    yaml.Representer.add_representer(list, _on_one_line_if_flat)
    yaml.dump(converted_keys(job_file, overrides), text := io.StringIO())
    if len(text.getvalue().encode()) > MAX_JOB_BYTES:
        raise too_large(f"The job for {job_file}, which can still be run as it is,")
    print(text.getvalue(), end="")


def _on_one_line_if_flat(representer: Any, items: list[Any]) -> Any:
    is_flat = not any(isinstance(item, dict) for item in items)
    return representer.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_flat)
