"""shardfit score"""

import json
from collections.abc import Sequence

from shardfit.batch_scoring import score_files
from shardfit.cli.console import library_log_on_stderr
from shardfit.data.dialect import Dialect
from shardfit.parallel.compute import Launch


def score(
    model: str,
    data: str,
    out: str,
    columns: str | None,
    overrides: Sequence[str],
    bags: bool,
    keep: str | None,
    explain: bool,
    as_json: bool = False,
    cluster: str | None = None,
) -> None:
    dialect, max_malformed = _how_to_read(columns, overrides)
    with library_log_on_stderr():
        result = score_files(
            model,
            data,
            out,
            keep=keep.split(",") if keep else (),
            explain=explain,
            bags=bags,
            dialect=dialect,
            max_malformed=max_malformed,
            launch=Launch(cluster=cluster),
        )
    if as_json:
        print(json.dumps(result))


def _how_to_read(columns: str | None, overrides: Sequence[str]) -> tuple[Dialect, float]:
    names = columns.split(",") if columns else None
    if not overrides:
        return Dialect(columns=names), 0.0
    from shardfit.job.loading import reading_keys  # slow to import

    data = reading_keys(overrides, names)
    return data.dialect(), data.max_malformed
