"""How the training files spelt their values, which a model keeps so that it reads others alike."""

from dataclasses import dataclass, field

from shardfit.data.columns import ColumnType

# Under version 1, labels differ by their case, and a quote after a space is part of its cell.
VERSION = 2


@dataclass(frozen=True)
class Conventions:
    """`Conventions()` are those of a model that stores none."""

    # For each column of categories, the words that mean missing, besides those in `data.missing`.
    missing_words: dict[str, list[str]] = field(default_factory=dict)
    version: int = 1
    # For a later file that does not show these by itself.
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_format: str | None = None


@dataclass(frozen=True)
class Precedent:
    """How the model that training goes on from read its features. Its trees need the same."""

    types: dict[str, ColumnType]
    conventions: Conventions
