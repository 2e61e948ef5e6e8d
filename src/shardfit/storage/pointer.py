"""`published.json`: the one file that says which of a job's models is live."""

from datetime import UTC, datetime

from shardfit.errors import InputError
from shardfit.storage.store import Folder, check_format, to_json

FILE_NAME = "published.json"
FORMAT = 1


def published_folder(job_folder: Folder) -> Folder | None:
    if not job_folder.has(FILE_NAME):
        return None
    try:
        pointer = job_folder.read_json(FILE_NAME)
        check_format(pointer, FORMAT, job_folder.path(FILE_NAME))
        return job_folder / pointer["model"]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{job_folder.path(FILE_NAME)} is damaged. Delete it and run the job again."
        ) from None


def model_folder(url: str) -> Folder:
    """A whole model's folder, from its own location or from its job's."""
    found = published_folder(Folder(url)) or Folder(url)
    if not found.has("model.json"):
        raise InputError(f"There is no model at {found.url}.")
    if damage := found.damage():
        raise InputError(f"The model at {found.url} is not whole: {damage}.")
    return found


def point_to(job_folder: Folder, model: Folder) -> None:
    pointer = {
        "format": FORMAT,
        "model": model.url.removeprefix(f"{job_folder.url}/"),  # relative, so the folder can move
        "published": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    job_folder.write(FILE_NAME, to_json(pointer))


def whole_published_folder(job_folder: Folder) -> Folder | None:
    """None too if the published model is damaged."""
    live = published_folder(job_folder)
    return live if live and not live.damage() else None
