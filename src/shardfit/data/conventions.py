"""How the training files spelt their values, which a model keeps so that it reads others alike."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from shardfit.data.columns import ColumnType
from shardfit.data.identity import canonical

# Under version 1, labels differ by their case, and a quote after a space is part of its cell.
# Under versions 1 and 2, categories are as they were written, and not canonical.
VERSION = 3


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

    def verbatim(self, categories: Iterable[str], missing: Iterable[str]) -> list[str]:
        """Those of a model's categories that it would lose if they were made canonical."""
        if self.version > 2:
            return []
        gaps = {"", *map(canonical, missing)}
        return [text for text in categories if (own := canonical(text)) != text or own in gaps]


@dataclass(frozen=True)
class Precedent:
    """How the model that training goes on from read its features. Its trees need the same."""

    types: dict[str, ColumnType]
    conventions: Conventions
    verbatim: dict[str, list[str]] = field(default_factory=dict)
