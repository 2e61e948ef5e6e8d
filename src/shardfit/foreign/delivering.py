"""Puts a model's files into folders of the user's, and replaces only what shardfit wrote there.

A folder keeps a record of those files' checksums, so one that anyone has changed is theirs.
Two runs at once can overwrite each other's record, so each delivery also leaves a receipt.
"""

import hashlib
import json
import logging
import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from shardfit.errors import InputError, listing
from shardfit.storage.filesystems import checksum, filesystem, is_remote, is_s3
from shardfit.storage.store import MANIFEST, Draft, Folder, check_format, to_json

log = logging.getLogger(__name__)

OWN_FOLDER = ".shardfit"
IMPORTANCES = "feature_importance"
NET_NAME = re.compile(r"model(\d+)\.nn")
FORMAT = 1

_RECORD = f"{OWN_FOLDER}/delivered.json"
_RECEIPTS = f"{OWN_FOLDER}/receipts"
_MODEL_FILES = [MANIFEST, "model.json", "fields.json", "model.onnx", "metrics.json", "job.json"]

Record = dict[str, list[str]]  # a file has two checksums while it is being replaced


def net_names(layout: str, n_bags: int) -> list[str]:
    first = 1 if layout == "dtrain" else 0
    return [f"model{number}.nn" for number in range(first, first + n_bags)]


def check_folder(url: str, layout: str, n_bags: int) -> None:
    """Before training, as far as the files' names are known by then."""
    names = {
        "model": _MODEL_FILES,
        "angel": [*_MODEL_FILES, IMPORTANCES],
        "dtrain": net_names(layout, n_bags),
        "model_set": [*net_names(layout, n_bags), "ColumnConfig.json"],
    }
    if not is_remote(url):
        nearest = next(place for place in (Path(url), *Path(url).parents) if os.path.lexists(place))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"{url} cannot be written, as {nearest} is no folder open to writing.")
    _refuse_strangers(Folder(url), names[layout])


def deliver(files: Mapping[str, bytes], urls: Sequence[str]) -> None:
    """No folder changes until the files lie ready in all of them."""
    folders = [Folder(url) for url in dict.fromkeys(map(_real, urls))]
    checksums = _record_of(files)
    for folder in folders:
        _refuse_strangers(folder, files)
    with ExitStack() as cleanup:
        stages = [folder / OWN_FOLDER / f"new-{secrets.token_hex(4)}" for folder in folders]
        for stage in stages:
            cleanup.callback(_remove, stage)
            for number, content in enumerate(files.values()):
                stage.write(str(number), content)
        for folder, stage in zip(folders, stages, strict=True):
            _move_in(folder, stage, checksums)


def holds(url: str, files: Mapping[str, bytes]) -> bool:
    folder, wanted = Folder(url), _record_of(files)
    return _record(folder) == wanted and all(_is_ours(folder, name, wanted) for name in wanted)


def is_as_delivered(folder: Folder, needed: str) -> bool:
    """Whether the last delivery had this file, and all that it had is unchanged."""
    record = _record(folder)
    return needed in record and all(_is_ours(folder, name, record) for name in record)


def _move_in(folder: Folder, stage: Folder, new: Record) -> None:
    storage, old = filesystem(folder.url), _record(folder)
    _write_record(folder, new, f"{_RECEIPTS}/{hashlib.sha256(to_json(new)).hexdigest()[:16]}.json")
    _write_record(folder, {name: old.get(name, []) + new.get(name, []) for name in old | new})
    for number, name in enumerate(new):
        if not _is_ours(folder, name, new):
            storage.mv(stage.path(str(number)), folder.path(name))
    for name in old.keys() - new.keys():
        if _is_ours(folder, name, old):
            storage.rm_file(folder.path(name))
    _write_record(folder, new)
    others = [x.name for x in folder.children("model") if NET_NAME.fullmatch(x.name)]
    if others := [name for name in others if name not in new]:
        log.warning("deliver: %s also holds %s, which is not ours.", folder.url, listing(others))


def _refuse_strangers(folder: Folder, names: Iterable[str]) -> None:
    storage, record = filesystem(folder.url), _record(folder)
    taken = [x for x in names if storage.exists(folder.path(x)) and not _is_ours(folder, x, record)]
    if taken := [name for name in taken if not _has_receipt(folder, name)]:
        raise InputError(
            f"{folder.url} holds {listing(taken)}, which shardfit did not write, and so will not "
            "replace. Move that away, or name another folder."
        )


def _is_ours(folder: Folder, name: str, record: Record) -> bool:
    return name in record and folder.has(name) and checksum(folder.path(name)) in record[name]


def _has_receipt(folder: Folder, name: str) -> bool:
    found = folder.has(name) and checksum(folder.path(name))  # first: its receipt came before it
    receipts = [x.name for x in (folder / _RECEIPTS).children("") if x.name.endswith(".json")]
    return any(found in _record(folder, f"{_RECEIPTS}/{x}").get(name, []) for x in receipts)


def _record_of(files: Mapping[str, bytes]) -> Record:
    return {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}


def _record(folder: Folder, file_name: str = _RECORD) -> Record:
    if not folder.has(file_name):
        return {}
    try:
        stored = json.loads(folder.read(file_name))
        check_format(stored, FORMAT, folder.path(file_name))
        files = {name: list(sums) for name, sums in stored["files"].items()}
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}
    return {name: sums for name, sums in files.items() if ".." not in name.split("/")}


def _write_record(folder: Folder, files: Record, file_name: str = _RECORD) -> None:
    folder.write(file_name, to_json({"format": FORMAT, "files": files}))


def _remove(stage: Folder) -> None:
    with suppress(OSError):  # it is hidden, and in no one's way
        Draft.at(stage.url).discard()
        if is_remote(stage.url) and not is_s3(stage.url):  # which has no folders
            filesystem(stage.url).rmdir(stage.url)


def _real(url: str) -> str:
    return url if is_remote(url) else os.path.realpath(url)
