"""shardfit clean"""

import time
from collections.abc import Sequence

from rich.filesize import decimal

from shardfit.errors import InputError
from shardfit.job.loading import load_job
from shardfit.storage import cleaning

_DAY = 86_400


def clean(job_file: str, overrides: Sequence[str], older_than: float, dry_run: bool) -> None:
    if not older_than >= 0:
        raise InputError(f"--older-than must be 0 days or more, but it is {older_than:g}.")
    cache = load_job(job_file, overrides).cache_folder
    done = cleaning.clean(cache, older_than * _DAY, dry_run)

    for entry in done.removed:
        days = (time.time() - entry.last_used) / _DAY
        name = entry.folder.url.removeprefix(f"{cache.url}/")
        note = " (its files that are not shardfit's stay)" if entry.has_strangers else ""
        print(f"{entry.kind:<11}{decimal(entry.size):>10}{days:>7.1f} days  {name}{note}")
    if done.removed:
        size = decimal(sum(entry.size for entry in done.removed))
        print(f"{'Would remove' if dry_run else 'Removed'} {size} from {cache.url}.")
    else:
        print(f"There is nothing to remove from {cache.url}.")
    if done.in_use:
        size = decimal(sum(entry.size for entry in done.in_use))
        print(f"Kept {size} that a run is using, or was using when it was killed minutes ago.")
