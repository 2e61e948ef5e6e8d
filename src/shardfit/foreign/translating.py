"""Tells which tool a job's file is for, and translates it to our keys."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from shardfit.errors import InputError
from shardfit.foreign import angel, dtrain
from shardfit.foreign.documents import Pairs, parse_pairs, read_text
from shardfit.foreign.model_config import MODEL_CONFIG, read_model_config
from shardfit.foreign.model_set import translate_model_set
from shardfit.foreign.settings import Keys
from shardfit.job.schema import Job, job_name

log = logging.getLogger(__name__)

_ANGEL_KEY = re.compile(r"""(?m)(^|[\s"'])(spark\.)?ml\.(train|model|gbdt|predict)\.""")


class Translation(NamedTuple):
    file: Path  # from whose folder its paths are taken
    keys: Keys
    overrides: list[str]  # those of our own keys, which are still to be applied


def translate(path: Path, overrides: Sequence[str], needs_data: bool) -> Translation:
    ours = [x for x in overrides if "=" not in x or re.split("[.=]", x)[0] in Job.model_fields]
    theirs: Pairs = [(x.partition("=")[0], x.partition("=")[2]) for x in overrides if x not in ours]
    file = path / MODEL_CONFIG if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"{path} is a folder, and no model set: it has no {MODEL_CONFIG}.")
    text = read_text(str(file))
    if path.is_dir() or re.search(r'"dataSet"\s*:', text):
        settings = read_model_config(str(file), theirs, needs_data)
        keys = translate_model_set(settings)
    elif not _ANGEL_KEY.search(text):
        settings = dtrain.read_request(file, text, theirs, needs_data)
        keys = dtrain.translate_request(settings)
    else:
        settings = angel.read_parameters(file, parse_pairs(text, str(file)), theirs, needs_data)
        keys = angel.translate_parameters(settings)
    for note in settings.finish():
        log.warning("%s", note)
    keys["name"] = keys.get("name") and job_name(keys["name"])
    return Translation(file, _without_blanks(keys), ours)


def _without_blanks(keys: Keys) -> Keys:
    """An empty `hidden` is a choice, though."""

    def is_blank(key: str, value: Any) -> bool:
        return value in (None, [], {}) and key != "hidden"

    def filled(section: Keys) -> Keys:
        return {key: value for key, value in section.items() if not is_blank(key, value)}

    return filled({key: filled(x) if isinstance(x, dict) else x for key, x in keys.items()})
