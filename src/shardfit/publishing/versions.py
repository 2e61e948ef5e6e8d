"""A job's models as versions, and the history of its pointer.

Each decision is a file of its own in `history/`, so two that come at once need no lock. It is
written before the pointer moves, so a model is never live without its record.
"""

import secrets
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from shardfit.errors import InputError, ShardfitError, listing
from shardfit.publishing import lineage
from shardfit.storage.pointer import point_to, published_folder
from shardfit.storage.store import MANIFEST, DamagedError, Folder, check_format, filesystem, to_json

FORMAT = 1
Action = Literal["published", "refused", "promoted", "restored"]
Status = Literal["published", "superseded", "refused", "rolled back", "kept"]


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


def version_of(model: Folder) -> str:
    """From the steps' keys, so two runs that make one model at once make one version."""
    return model.name[:8]


def digest_of(model: Folder) -> str:
    return model.read_json("model.json")["digest"]


def decide(
    job_folder: Folder,
    action: Action,
    model: Folder,
    reason: str,
    verdict: dict[str, Any] | None = None,
) -> None:
    """Records the decision and, unless it is a refusal, moves the pointer."""
    now, previous, digest = datetime.now(UTC), None, None
    with suppress(ShardfitError, FileNotFoundError, ValueError, KeyError):  # it is damaged
        if live := published_folder(job_folder):
            previous = version_of(live)
            digest = digest_of(live)
    time = now.isoformat(timespec="microseconds")
    decision = Decision(time, action, version_of(model), reason, previous, digest, verdict)
    name = f"history/{now:%Y%m%dT%H%M%S.%fZ}-{secrets.token_hex(4)}.json"
    job_folder.write(name, to_json({"format": FORMAT, **asdict(decision)}))
    if action != "refused":
        point_to(job_folder, model)


def history(job_folder: Folder) -> list[Decision]:
    """The oldest first."""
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


def withdrawal_of(job_folder: Folder, model: Folder, live: Folder | None) -> Decision | None:
    """The decision by which a person took this model down, unless one has put it back since.

    It goes by the digest too, as an upgrade or a new export makes a new version of the same model.
    """
    version, digest = version_of(model), digest_of(model)
    by_digest = live is None or digest_of(live) != digest  # or it was not the model that was wrong
    withdrawals: dict[str | None, Decision] = {}
    for decision in filter(lambda x: x.is_by_hand, history(job_folder)):
        if decision.previous == version or (by_digest and decision.previous_digest == digest):
            withdrawals[decision.previous] = decision
        withdrawals.pop(decision.version, None)
    return next(reversed(withdrawals.values()), None)


@dataclass(frozen=True)
class Version:
    name: str
    folder: Folder
    created: str
    status: Status
    last_published: str | None
    decisions: list[Decision]  # those that put it up, took it down or refused it


def versions(job_folder: Folder) -> list[Version]:
    """The newest first."""
    live, decisions = published_folder(job_folder), history(job_folder)
    found: dict[str, Folder] = {}
    for folder in (job_folder / "models").children(""):
        name = version_of(folder)
        # A version has several folders if runs raced, or if one folder was damaged.
        is_better = name not in found or (found[name] != live and not folder.damage())
        if folder.has(MANIFEST) and (is_better or folder == live):
            found[name] = folder
    listed = [_version(folder, folder == live, decisions) for folder in found.values()]
    return sorted(listed, key=lambda version: version.created, reverse=True)


def _version(folder: Folder, is_live: bool, decisions: list[Decision]) -> Version:
    name, created, last_published = version_of(folder), None, None
    status: Status = "kept"
    with suppress(DamagedError, ValueError):
        created = lineage.read_lineage(folder).get("created")
    if created is None:
        created = filesystem(folder.url).modified(folder.path(MANIFEST)).astimezone(UTC).isoformat()
        if not folder.has(lineage.FILE_NAME):  # from a release that published all that it kept
            status, last_published = "superseded", created
    own = []
    for decision in decisions:
        if decision.version == name:
            own.append(decision)
            if decision.action != "refused":
                status, last_published = "superseded", decision.time
            elif status == "kept":
                status = "refused"
        elif decision.previous == name and decision.action == "restored":
            own.append(decision)
            status = "rolled back"
    return Version(name, folder, created, "published" if is_live else status, last_published, own)


def promote(job_folder: Folder, name: str, reason: str) -> Folder:
    """Publishes a version whatever the gate said. The start of its name is enough."""
    known = versions(job_folder)
    matches = [version for version in known if name and version.name.startswith(name[:8])]
    if len(matches) != 1:
        raise InputError(
            f"{'More than one' if matches else 'No'} version starts with {name!r}. "
            f"The versions are {listing(version.name for version in known)}."
        )
    (version,) = matches
    if damage := version.folder.damage():
        raise InputError(f"The version {version.name} is not whole: {damage}.")
    if version.status != "published":
        decide(job_folder, "promoted", version.folder, reason)
    return version.folder


def roll_back(job_folder: Folder, reason: str) -> Folder:
    """To the whole version that was live most lately, of those that were never rolled back."""
    earlier = [version for version in versions(job_folder) if version.status == "superseded"]
    for version in sorted(earlier, key=lambda x: x.last_published or "", reverse=True):
        if not version.folder.damage():
            decide(job_folder, "restored", version.folder, reason)
            return version.folder
    raise InputError(f"{job_folder.url} has no earlier published version to go back to.")
