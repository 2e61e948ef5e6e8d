"""Reads a job's files as a table of train, valid and test rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

from shardfit.data.census import TargetCensus
from shardfit.data.conventions import VERSION, Conventions, Precedent
from shardfit.data.dialect import Expected
from shardfit.data.labelled import LabelledRows, Rows
from shardfit.data.notation import settle_notation
from shardfit.data.reader import HEAD_ROWS, TableFile, describe_files
from shardfit.data.rejects import Rejects
from shardfit.data.settings import TableSettings
from shardfit.data.survey import Survey, survey
from shardfit.data.tally import ClassTally
from shardfit.data.target import Target
from shardfit.errors import InputError
from shardfit.hashing import row_uniforms

_Inputs = dict[str, list[TableFile]]


@dataclass(frozen=True)
class Reading:
    columns: Survey
    conventions: Conventions
    target: Target
    dialects: dict[str, str]  # for each input, how its files were read
    left_out: dict[str, dict[str, int]]  # for each input, the count for each reason
    tally: ClassTally
    warnings: list[str]
    is_complete: bool  # or it is of the training data's head alone


def read_table(
    urls: Mapping[str, Sequence[str]],
    settings: TableSettings,
    keep: Callable[[str, Rows], None],
    *,
    precedent: Precedent | None = None,
    rejects_file: IO[bytes] | None = None,
    head_only: bool = False,
) -> Reading:
    """Streams the inputs in `urls`, handing `keep` each batch of rows and the name of its set."""
    files, columns, conventions = _open_table(urls, settings, precedent)
    census = TargetCensus(settings, columns.types[settings.target], conventions.version > 1)
    tally, left_out, warnings = ClassTally(census.declared), {}, list(columns.warnings)

    def stream(name: str, target: Target | None, use: Callable[[Rows], None]) -> bool:
        """Returns whether it reached the end."""
        rejects, n_usable = Rejects(settings.max_malformed, rejects_file), 0
        source = LabelledRows(files[name], columns, settings, target, rejects)
        for rows in source:
            if head_only and n_usable >= HEAD_ROWS:
                return False
            use(rows)
            n_usable += len(rows)
        if not n_usable:
            raise source.nothing_usable(f"data.{name}")
        left_out[name] = dict(source.left_out)
        if rejects.count:
            warnings.append(f"The first malformed row of data.{name} is {rejects.first}")
        return True

    def hand_over(name: str, rows: Rows) -> None:
        tally.add(name, rows.column(settings.target))
        keep(name, rows)

    def split(rows: Rows) -> None:
        trains = row_uniforms(settings.seed, "validation", rows.numbers) >= settings.valid_share
        census.observe(rows.column(settings.target), trains)
        hand_over("train", rows.where(trains))
        if not trains.all():
            hand_over("valid", rows.where(~trains))

    is_complete = stream("train", census.declared, split)
    if not census.has_training_rows and is_complete:
        raise InputError("data.valid: every row fell in the validation split. Lower it.")
    target = census.conclude(is_complete)
    for name in ("valid", "test"):
        if name in files:
            stream(name, target if is_complete else census.declared, partial(hand_over, name))
            warnings += tally.new_labels(name, target) if is_complete else []
    dialects = {name: describe_files(group) for name, group in files.items()}
    return Reading(columns, conventions, target, dialects, left_out, tally, warnings, is_complete)


def _open_table(
    urls: Mapping[str, Sequence[str]], settings: TableSettings, precedent: Precedent | None
) -> tuple[_Inputs, Survey, Conventions]:
    """Learns all that the heads of the files can tell."""
    known = precedent.conventions if precedent else Conventions(version=VERSION)
    files = _open_files(urls, settings, Expected([settings.target], known))
    columns = survey(files, settings, precedent)
    known = replace(
        known,
        missing_words=columns.missing_words,
        encoding=settings.encoding or known.encoding,
        sheet=settings.sheet or known.sheet,
    )
    learned = settle_notation(files["train"], columns.types, settings.missing, settings, known)
    for name in files.keys() - {"train"}:
        settle_notation(files[name], columns.types, settings.missing, settings, learned)
    return files, columns, learned


def _open_files(
    urls: Mapping[str, Sequence[str]], settings: TableSettings, expected: Expected
) -> _Inputs:
    """If one training file is libsvm, all files are: some may hold too little to tell."""
    train = [TableFile(url, settings, expected) for url in urls["train"]]
    expected = replace(expected, is_libsvm=any(file.is_libsvm for file in train))
    files = {} if expected.is_libsvm else {"train": train}
    return files | {
        name: [TableFile(url, settings, expected) for url in urls[name]]
        for name in urls
        if name not in files
    }
