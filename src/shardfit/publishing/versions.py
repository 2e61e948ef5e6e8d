"""A job's models as versions, which a person may promote or roll back."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from typing import Literal

from shardfit.errors import InputError, listing
from shardfit.publishing import lineage
from shardfit.publishing.history import (
    Decision,
    Live,
    decide,
    digest_of,
    history,
    live_model,
    restore_pointer,
    version_of,
)
from shardfit.storage.filesystems import filesystem
from shardfit.storage.store import MANIFEST, DamagedError, Folder

Status = Literal["published", "superseded", "refused", "held", "rolled back", "kept"]


def withdrawal_of(job_folder: Folder, model: Folder, live: Live) -> Decision | None:
    """The decision by which a person took this model down, unless one has put it back since.

    It goes by the digest too, as an upgrade or a new export makes a new version of the same model.
    """
    version, digest = version_of(model), digest_of(model)
    # If the live version has the same digest, it was not the model that was wrong.
    by_digest = live.whole is None or digest_of(live.whole) != digest
    withdrawals: dict[str | None, Decision] = {}
    for decision in filter(lambda x: x.is_by_hand, history(job_folder, live)):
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
    decisions: list[Decision]  # those that put it up, took it down, refused it or held it


def versions(job_folder: Folder) -> list[Version]:
    """The newest first."""
    published = live_model(job_folder)
    live, decisions = published.folder, history(job_folder, published)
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
        is_withheld = any(x.version == name and not x.moves_pointer for x in decisions)
        # With no lineage, it is from a release that published all that it kept.
        if not (folder.has(lineage.FILE_NAME) or is_withheld):
            status, last_published = "superseded", created
    own = []
    for decision in decisions:
        if decision.version == name:
            own.append(decision)
            if decision.moves_pointer:
                status, last_published = "superseded", decision.time
            elif last_published is None and status != "rolled back":
                status = "held" if decision.action == "held" else "refused"
        elif decision.previous == name and decision.action == "restored":
            own.append(decision)
            status = "rolled back"
    return Version(name, folder, created, "published" if is_live else status, last_published, own)


def named(known: list[Version], name: str) -> Version:
    """The start of its name is enough."""
    matches = [version for version in known if name and version.name.startswith(name[:8])]
    if len(matches) != 1:
        raise InputError(
            f"{'More than one' if matches else 'No'} version starts with {name!r}. "
            f"The versions are {listing(version.name for version in known)}."
        )
    return matches[0]


def promote(job_folder: Folder, name: str, reason: str) -> Folder:
    """Publishes a version whatever the gate said."""
    version = named(versions(job_folder), name)
    # A run that was held may have left a whole copy of a damaged live version.
    copies = version.folder, *(job_folder / "models").children(version.name)
    if not (whole := next((copy for copy in copies if not copy.damage()), None)):
        raise InputError(f"The version {version.name} is not whole: {version.folder.damage()}.")
    if (live := live_model(job_folder)).folder != whole:
        decide(job_folder, live, "promoted", whole, reason)
    else:
        restore_pointer(job_folder, live)
    return whole


def roll_back(job_folder: Folder, reason: str) -> Folder:
    """To the whole version that was live most lately, of those that were never rolled back."""
    earlier = [version for version in versions(job_folder) if version.status == "superseded"]
    for version in sorted(earlier, key=lambda x: x.last_published or "", reverse=True):
        if not version.folder.damage():
            decide(job_folder, live_model(job_folder), "restored", version.folder, reason)
            return version.folder
    raise InputError(f"{job_folder.url} has no earlier published version to go back to.")
