"""Reads a job's files as a table of train, valid and test rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from shardfit.data.labelled import LabelledRows, Rows
from shardfit.data.reader import TableFile
from shardfit.data.settings import TableSettings
from shardfit.data.survey import HEAD_ROWS, Survey, survey
from shardfit.data.target import Target, TargetCensus
from shardfit.errors import InputError
from shardfit.hashing import row_uniforms


@dataclass(frozen=True)
class Reading:
    columns: Survey
    target: Target
    left_out: dict[str, dict[str, int]]  # for each input, the count for each reason
    is_complete: bool  # or it is of the training data's head alone


def read_table(
    urls: Mapping[str, Sequence[str]],
    settings: TableSettings,
    keep: Callable[[str, Rows], None],
    head_only: bool = False,
) -> Reading:
    """Streams the inputs in `urls`, handing `keep` each batch of rows and the name of its set."""
    files = _open_files(urls, settings.columns)
    columns = survey(files["train"], settings)
    census = TargetCensus(settings, columns.types[settings.target])
    left_out = {}

    def stream(name: str, target: Target | None, use: Callable[[Rows], None]) -> bool:
        """Returns whether it reached the end."""
        source, n_usable = LabelledRows(files[name], columns.types, settings, target), 0
        for rows in source:
            if head_only and n_usable >= HEAD_ROWS:
                return False
            use(rows)
            n_usable += len(rows)
        if not n_usable:
            raise source.nothing_usable(f"data.{name}")
        left_out[name] = dict(source.left_out)
        return True

    def split(rows: Rows) -> None:
        trains = row_uniforms(settings.seed, "validation", rows.numbers) >= settings.valid_share
        census.observe(rows.column(settings.target), trains)
        keep("train", rows.where(trains))
        if not trains.all():
            keep("valid", rows.where(~trains))

    is_complete = stream("train", census.declared, split)
    if not census.has_training_rows and is_complete:
        raise InputError("data.valid: every row fell in the validation split. Lower it.")
    target = census.conclude(is_complete)
    for name in ("valid", "test"):
        if name in files:
            known = target if is_complete else census.declared
            stream(name, known, lambda rows, name=name: keep(name, rows))  # type: ignore[misc]
    return Reading(columns, target, left_out, is_complete)


def _open_files(
    urls: Mapping[str, Sequence[str]], header: Sequence[str] | None
) -> dict[str, list[TableFile]]:
    """If one training file is libsvm, all files are: some may hold too little to tell."""
    train = [TableFile(url, header) for url in urls["train"]]
    as_libsvm = any(file.is_libsvm for file in train)
    files = {} if as_libsvm else {"train": train}
    return files | {
        name: [TableFile(url, header, as_libsvm) for url in urls[name]]
        for name in urls
        if name not in files
    }
