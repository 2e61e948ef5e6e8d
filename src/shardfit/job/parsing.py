"""Parses a job's YAML or JSON, within limits that no real job comes near."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from shardfit.errors import InputError

MAX_JOB_BYTES = 4 << 20


class _TooLarge(Exception):
    pass


class _Constructor(SafeConstructor):
    """Keeps dates, and codes such as 007, as they were written."""

    def whole_number(self, node: Any) -> Any:
        return node.value if re.fullmatch(r"0\d+", node.value) else self.construct_yaml_int(node)

    def construct_document(self, node: Any) -> Any:
        if _expanded_size(node, {}) > MAX_JOB_BYTES:
            raise _TooLarge
        return super().construct_document(node)


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.whole_number)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def parse(text: str, source: str) -> Any:
    yaml = YAML(typ="safe", pure=True)  # YAML 1.2, in which `yes` and `no` are words
    yaml.Constructor = _Constructor
    try:
        return yaml.load(text)
    except _TooLarge:
        raise too_large(f"{source}, with its aliases written out,") from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply, or an alias holds itself.") from None
    except (YAMLError, ValueError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{source}{line} is not valid YAML or JSON: {problem}") from None


def too_large(what: str) -> InputError:
    return InputError(f"{what} is over {MAX_JOB_BYTES >> 20} MB, the limit for a job file.")


def _expanded_size(node: Node, known: dict[int, int]) -> int:
    """An alias counts as all that it stands for, but is measured only once."""
    if isinstance(node, ScalarNode):
        return 1 + len(node.value)
    if id(node) not in known:
        is_mapping = isinstance(node, MappingNode)
        parts = [part for pair in node.value for part in pair] if is_mapping else node.value
        known[id(node)] = 1 + sum(_expanded_size(part, known) for part in parts)
    return known[id(node)]
