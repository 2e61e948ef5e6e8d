"""Reads a model set's `ModelConfig.json` into settings with dotted keys."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shardfit.errors import InputError
from shardfit.foreign.documents import Pairs, read_json
from shardfit.foreign.settings import Settings

MODEL_CONFIG, COLUMN_CONFIG = "ModelConfig.json", "ColumnConfig.json"
_COMBINATIONS = {name: name for name in ("mean", "median", "min", "max")}


def read_model_config(url: str, overrides: Pairs, needs_data: bool) -> Settings:
    if not isinstance(document := read_json(url), dict):
        raise InputError(f"{url} is no ModelConfig: it needs the keys dataSet and train.")
    settings = Settings(Path(url), str.lower, needs_data)
    settings.lay_over(list(_flattened(document)))
    settings.lay_over(overrides, "--set")
    return settings


def missing_values(settings: Settings) -> list[str]:
    return [x for x in settings.texts("dataSet.missingOrInvalidValues", ["?"]) if x]


def combination(settings: Settings, evaluation: str) -> str:
    return settings.choice(f"{evaluation}.performanceScoreSelector", _COMBINATIONS, "mean")


def _flattened(value: Any, *path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and path == ("evals",):
        value = dict(enumerate(value))
    if isinstance(value, dict) and len(path) < 5:
        for key, inner in value.items():
            yield from _flattened(inner, *path, str(key))
    elif value != "":
        yield ".".join(path), value
