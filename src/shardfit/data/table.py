"""Reads a job's files as a table of train, valid and test rows."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import IO

from shardfit.data.census import TargetCensus
from shardfit.data.conventions import VERSION, Conventions, Precedent
from shardfit.data.dialect import Expected
from shardfit.data.down_sampling import NegativeSampler
from shardfit.data.labelled import LabelledRows, Rows
from shardfit.data.notation import settle_notation
from shardfit.data.other_targets import OtherTargets
from shardfit.data.reader import HEAD_ROWS, TableFile, describe_files
from shardfit.data.rejects import Rejects
from shardfit.data.settings import TableSettings
from shardfit.data.splitting import choose_split, not_classes
from shardfit.data.survey import Survey, survey
from shardfit.data.tally import ClassTally
from shardfit.data.target import Target
from shardfit.errors import InputError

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
    read: Callable[[LabelledRows], Iterator[Rows]] = iter,
) -> Reading:
    """Streams the inputs in `urls`, handing `keep` each batch of rows and the name of its set."""
    files, columns, conventions = open_table(urls, settings, precedent)
    new_census = partial(
        TargetCensus, settings, columns.types[settings.target], conventions.version > 1
    )
    census, others = new_census(), OtherTargets(settings, columns.types)
    declared = others.declared_with(census.declared)
    tally, left_out, warnings = ClassTally(census.declared), {}, list(columns.warnings)

    def stream(name: str, target: Target | None, use: Callable[[Rows], None]) -> bool:
        """Returns whether it reached the end."""
        rejects, n_usable = Rejects(settings.max_malformed, rejects_file), 0
        source = LabelledRows(files[name], columns, settings, target, rejects, name)
        for rows in read(source):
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

    def look_ahead() -> Iterator[Rows]:
        rejects = Rejects(settings.max_malformed)
        yield from read(LabelledRows(files["train"], columns, settings, declared, rejects, "train"))

    def hand_over(name: str, rows: Rows) -> None:
        if len(rows):
            tally.add(name, rows.column(settings.target))
            keep(name, rows)

    # In a file that is sorted by time, the head cannot tell where the latest rows begin.
    is_split = not (head_only and settings.split == "time" and settings.valid_from is None)
    asked = settings if is_split else replace(settings, valid_share=0)
    validates = choose_split(asked, columns, census, look_ahead())
    is_sampled = settings.negative_sample < 1
    sampler = NegativeSampler(settings, new_census(), look_ahead()) if is_sampled else None

    def split(rows: Rows) -> None:
        trains = ~validates(rows)
        census.observe(rows.column(settings.target), trains)
        others.observe(rows, trains)
        hand_over("train", sampler.thin(rows.where(trains)) if sampler else rows.where(trains))
        hand_over("valid", rows.where(~trains))

    is_complete = stream("train", declared, split)
    if is_complete:
        _check_sides(settings, tally.set_names, census)
    target = others.conclude_with(census.conclude(is_complete), is_complete)
    if settings.split == "stratified" and target.task == "regression":
        raise not_classes()
    if sampler and is_complete:
        sampler.confirm(target, tally.class_rows(target).get("train", {}))
        left_out["train"]["down-sampled"] = sampler.n_dropped
    for name in ("valid", "test"):
        if name in files:
            stream(name, target if is_complete else declared, partial(hand_over, name))
            warnings += tally.new_labels(name, target) if is_complete else []
    dialects = {name: describe_files(group) for name, group in files.items()}
    return Reading(columns, conventions, target, dialects, left_out, tally, warnings, is_complete)


def _check_sides(settings: TableSettings, filled: Collection[str], census: TargetCensus) -> None:
    if not census.has_training_rows:
        remedy = "Lower data.valid" if settings.valid_from is None else "Move data.valid_from"
        raise InputError(f"data.valid: every row fell in the validation split. {remedy}.")
    if settings.valid_from is not None and "valid" not in filled:
        raise InputError(f"In {settings.time!r}, no row is from data.valid_from on.")


def open_table(
    urls: Mapping[str, Sequence[str]], settings: TableSettings, precedent: Precedent | None
) -> tuple[_Inputs, Survey, Conventions]:
    """Learns all that the heads of the files can tell."""
    known = precedent.conventions if precedent else Conventions(version=VERSION)
    files = _open_files(urls, settings, Expected(settings.targets, known))
    columns = survey(files, settings, precedent)
    known = replace(
        known,
        missing_words=columns.missing_words,
        encoding=settings.encoding or known.encoding,
        sheet=settings.sheet or known.sheet,
    )
    types = columns.types_to_read
    learned = settle_notation(files["train"], types, settings.missing, settings, known)
    for name in files.keys() - {"train"}:
        settle_notation(files[name], types, settings.missing, settings, learned)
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
