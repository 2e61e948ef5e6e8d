"""Runs a step, unless a whole result of the same recipe is already stored."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from shardfit.storage.filesystems import explaining_full_disk
from shardfit.storage.leases import leasing
from shardfit.storage.store import Draft, Folder, require_writable, to_json
from shardfit.storage.urls import without_secrets

log = logging.getLogger(__name__)

Summary = TypeVar("Summary", bound=Mapping[str, Any])


@dataclass(frozen=True)
class Step(Generic[Summary]):
    """`run` writes files and returns a small summary. The rest is all that it depends on."""

    name: str
    run: Callable[[Draft], Summary]
    code: str
    settings: dict[str, Any]  # by job key
    inputs: dict[str, Any]  # fingerprints of files, and keys of earlier steps
    # The key leaves these out, since a cached result may outlive them.
    context: dict[str, Any] = field(default_factory=dict)  # more for the summary
    upstream: dict[str, Folder] = field(default_factory=dict)  # by step, for later ones to read

    @property
    def recipe(self) -> dict[str, Any]:
        return {"code": self.code, "settings": self.settings, "inputs": self.inputs}

    @property
    def key(self) -> str:
        return content_key([self.name, self.recipe])


@dataclass(frozen=True)
class StepResult(Generic[Summary]):
    """The small reference that steps pass on."""

    name: str
    key: str
    folder: Folder
    summary: Summary
    cached: bool
    seconds: float = 0.0
    upstream: dict[str, Folder] = field(default_factory=dict)


def content_key(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def run_cached(step: Step[Summary], cache: Folder, job_name: str | None) -> StepResult[Summary]:
    """With a job's name, it logs why the step runs, by what has changed since that job's last."""
    with leasing(cache) as lease:
        lease.take(step.key)
        try:
            return _find_or_run(step, cache / step.name, job_name and f"last-{job_name}.json")
        except BaseException:
            lease.give_back(step.key)
            raise


def _find_or_run(step: Step[Summary], shelf: Folder, last_file: str | None) -> StepResult[Summary]:
    last = _read_last_recipe(shelf, last_file) if last_file else None
    recipe = without_secrets(step.recipe)
    folder, damage = find_whole(shelf, step.key)
    cached = folder is not None
    if folder is None:
        if last_file:
            reason = f"in its cached result, {damage}" if damage else _what_changed(recipe, last)
            log.info("%s: running, because %s.", step.name, reason)
        require_writable(shelf)
        folder = write_folder(shelf, step.key, step.run, step=step.name, recipe=recipe)
    if last_file and last != recipe:
        with suppress(OSError):  # it only explains the next rerun
            shelf.write(last_file, to_json(recipe))
    summary = folder.manifest()["summary"] | step.context
    return StepResult(step.name, step.key, folder, summary, cached, upstream=step.upstream)


def find_whole(parent: Folder, key: str) -> tuple[Folder | None, str | None]:
    """A folder for this key whose files match its manifest; or else what is wrong with one."""
    damage = None
    for folder in parent.children(f"{key}-"):
        if (damage := folder.damage()) is None:
            return folder, None
    return None, damage


def write_folder(
    parent: Folder, key: str, fill: Callable[[Draft], Mapping[str, Any]], **facts: Any
) -> Folder:
    draft = Draft(parent, key)
    try:
        with explaining_full_disk("a temporary file (TMPDIR says where those go)"):
            return draft.finish(**facts, summary=fill(draft))
    except BaseException:
        with suppress(OSError):  # what stays has no manifest, so it is never used
            draft.discard()
        raise


def _read_last_recipe(shelf: Folder, name: str) -> Any:
    """Only ever used to explain a rerun, so a bad file does no harm."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = shelf.read_json(name)
        return without_secrets({part: stored[part] for part in ("code", "settings", "inputs")})
    return None


def _what_changed(recipe: dict[str, Any], last: Any) -> str:
    if last is None:
        return "it has not run for this job before"
    changes = [
        f"{key} changed from {json.dumps(old):.60} to {json.dumps(new):.60}"
        for key, old, new in _differences(last["settings"], recipe["settings"])
    ]
    changes += [f"{key} changed" for key, _, _ in _differences(last["inputs"], recipe["inputs"])]
    if last["code"] != recipe["code"]:
        changes.append("its code or a library changed")
    return ", and ".join(changes) or "its cached result is gone"


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    return [(key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
