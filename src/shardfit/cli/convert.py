"""shardfit convert"""

import sys
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML

from shardfit.job.loading import converted_keys


def convert(job_file: str, overrides: Sequence[str]) -> None:
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style, yaml.allow_unicode, yaml.width = False, False, 100
    yaml.Representer = type("Representer", (yaml.Representer,), {})
    yaml.Representer.add_representer(list, _on_one_line_if_flat)
    yaml.dump(converted_keys(job_file, overrides), sys.stdout)


def _on_one_line_if_flat(representer: Any, items: list[Any]) -> Any:
    is_flat = not any(isinstance(item, dict) for item in items)
    return representer.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_flat)
