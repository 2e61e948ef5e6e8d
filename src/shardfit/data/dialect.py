"""What is known of a file before it is opened: what the job says, and what to expect in it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, get_args

from shardfit.data.conventions import VERSION, Conventions
from shardfit.errors import InputError

CorpusFormat = Literal["lines", "files", "table", "trec", "uci", "ldac", "harp"]
CORPUS_KEYS = "format", "text", "id", "vocabulary"  # of `data:`, which only topic models take

_FORMATS = get_args(CorpusFormat)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The keys of `data:` that say how files are written. What is None is detected in each file."""

    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    skip_rows: int | None = None
    header: bool | str | None = None  # whether there is a header row, or a header file's location
    columns: list[str] | None = None
    sheet: str | None = None
    format: CorpusFormat | None = None
    text: str | None = None
    id: str | None = None

    def __post_init__(self) -> None:
        rules = {
            "delimiter": (_is_delimiter, "one ASCII character, and no quote or line break"),
            "encoding": (_is_encoding, "the name of an encoding, such as cp1251"),
            "decimal": ((".", ",").__contains__, "'.' or ','"),
            "date_format": (_is_date_format, "a pattern with a year, such as '%d/%m/%Y'"),
            "format": (_FORMATS.__contains__, f"one of {', '.join(_FORMATS)}"),
        }
        for key, (is_valid, rule) in rules.items():
            if (value := getattr(self, key)) is not None and not is_valid(value):
                raise InputError(f"{key} must be {rule}, but it is {value!r:.80}")
        if self.columns is not None and isinstance(self.header, str):
            raise InputError("columns and a header file cannot both name the columns")


@dataclass(frozen=True)
class Expected:
    names: Sequence[str] = ()  # some of the columns, by which the header row is known
    conventions: Conventions = field(default_factory=lambda: Conventions(version=VERSION))
    is_libsvm: bool = False  # it can be nothing else, so its faults are explained as such


def _is_delimiter(text: str) -> bool:
    return len(text) == 1 and text.isascii() and text not in '"\r\n\0'


def _is_encoding(name: str) -> bool:
    try:
        return bool("a".encode(name))
    except (LookupError, ValueError):
        return False


def _is_date_format(pattern: str) -> bool:
    day = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        return datetime.strptime(day.strftime(pattern), pattern).year == day.year
    except Exception:  # a repeated field gives an error of `re`, and a bad one a ValueError
        return False
