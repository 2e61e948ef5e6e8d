"""How the training files spelt their values, which a model keeps so that it reads others alike."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Conventions:
    # For each column of categories, the words that mean missing, besides those in `data.missing`.
    missing_words: dict[str, list[str]] = field(default_factory=dict)
