"""The decisions on a job's models, and which model is live.

Each decision is a file of its own in `history/`, so two that come at once need no lock. It is
written before the pointer moves, so a model is never live without its record. It also names the
version that was live, and so shows up any earlier move that never happened.
"""

import hashlib
import logging
import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from shardfit.errors import InputError, ShardfitError
from shardfit.fields import meta
from shardfit.storage import pointer
from shardfit.storage.filesystems import filesystem
from shardfit.storage.store import MANIFEST, Folder, check_format, to_json

log = logging.getLogger(__name__)

FORMAT = 2
# Only a hold has the newer format. An older release would take one for a move of the pointer.
_FORMAT_WITHOUT_HOLDS = 1
Action = Literal["published", "refused", "held", "promoted", "restored"]


@dataclass(frozen=True)
class Decision:
    time: str
    action: Action  # the last two are a person's; a version is restored by rolling back
    version: str
    reason: str
    previous: str | None  # the version that was live
    previous_digest: str | None
    verdict: dict[str, Any] | None

    @property
    def is_by_hand(self) -> bool:
        return self.action in ("promoted", "restored")

    @property
    def moves_pointer(self) -> bool:
        return self.action not in ("refused", "held")


def version_of(model: Folder) -> str:
    """From the steps' keys, so two runs that make one model at once make one version."""
    return model.name[:8]


def digest_of(model: Folder) -> str:
    """With any formulas, since the same trees may score otherwise after one is mended."""
    digest = model.read_json("model.json")["digest"]
    derive = model.has(meta.FILE_NAME) and model.read_json(meta.FILE_NAME).get("derive")
    return (
        hashlib.sha256(to_json([digest, sorted(derive.items())])).hexdigest() if derive else digest
    )


@dataclass(frozen=True)
class Live:
    """What a job has published. With no `version`, it never has, unless there is `damage`."""

    version: str | None = None
    folder: Folder | None = None
    damage: str | None = None  # a sentence, if the model cannot be used
    is_pointed_to: bool = True  # or only the history tells of it

    @property
    def whole(self) -> Folder | None:
        return None if self.damage else self.folder


def live_model(job_folder: Folder) -> Live:
    """By the pointer or, if that is damaged or gone, by the history. An outage raises."""
    try:
        folder = pointer.published_folder(job_folder)
        has_pointer = folder is not None
    except pointer.DamagedPointer:
        folder, has_pointer = None, True
    if folder and folder.has(MANIFEST):
        return Live(version_of(folder), folder, _damage_of(folder))
    last = next(reversed(_records(job_folder)), None)
    version = last and (last.version if last.moves_pointer else last.previous)
    if folder and last and version_of(folder) == last.previous:  # the last move never happened
        version = last.previous
    if not version:
        lost = f"{job_folder.path(pointer.FILE_NAME)} is damaged, and there is no history."
        return Live(damage=lost if has_pointer else None)
    copies = (job_folder / "models").children(version)
    if folder := next((copy for copy in copies if not copy.damage()), None):
        return Live(version, folder, is_pointed_to=False)
    return Live(version, None, f"The published version {version} is gone, or not whole.")


def _damage_of(model: Folder) -> str | None:
    damage = model.damage()
    return damage and f"The published version {version_of(model)} is not whole: {damage}."


def restore_pointer(job_folder: Folder, live: Live) -> None:
    if live.folder and not live.is_pointed_to:
        pointer.point_to(job_folder, live.folder)
        log.warning("The pointer was damaged. By the history, it is %s again.", live.version)


def decide(
    job_folder: Folder,
    live: Live,
    action: Action,
    model: Folder,
    reason: str,
    verdict: dict[str, Any] | None = None,
) -> None:
    """Records the decision and, unless it is a refusal or a hold, moves the pointer."""
    now, digest = datetime.now(UTC), None
    with suppress(ShardfitError, FileNotFoundError, ValueError, KeyError):  # it is damaged
        digest = digest_of(live.folder) if live.folder else None
    time = now.isoformat(timespec="microseconds")
    decision = Decision(time, action, version_of(model), reason, live.version, digest, verdict)
    name = f"history/{now:%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(4)}.json"
    format = FORMAT if action == "held" else _FORMAT_WITHOUT_HOLDS
    job_folder.write(name, to_json({"format": format, **asdict(decision)}))
    if not decision.moves_pointer:
        return
    try:
        pointer.point_to(job_folder, model)
    except OSError:
        # Were this the job's first decision, nothing later could show that it never took effect.
        with suppress(OSError, InputError):
            if pointer.published_folder(job_folder) != model:
                filesystem(job_folder.url).rm_file(job_folder.path(name))
        raise


def history(job_folder: Folder, live: Live) -> list[Decision]:
    """Those that took effect, the oldest first."""
    decisions, version = [], live.version
    for decision in reversed(_records(job_folder)):
        if not decision.moves_pointer:
            decisions.append(decision)
        elif version in (None, decision.version):
            decisions.append(decision)
            version = decision.previous
    return decisions[::-1]


def _records(job_folder: Folder) -> list[Decision]:
    folder, decisions = job_folder / "history", []
    for name in (child.name for child in folder.children("2")):
        try:
            stored = folder.read_json(name)
            check_format(stored, FORMAT, folder.path(name))
            del stored["format"]
            decisions.append(Decision(**stored))
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder.path(name)} is damaged. It may say that a model was rolled back, "
                "so restore it or, if you are sure, delete it."
            ) from None
    return decisions
