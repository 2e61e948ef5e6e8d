"""What a job says about its table, apart from where the files are."""

from dataclasses import dataclass, field
from typing import Literal

from shardfit.data.dialect import Dialect

Task = Literal["binary", "multiclass", "regression"]


@dataclass(frozen=True, kw_only=True)
class TableSettings(Dialect):
    target: str
    task: Task | None = None
    positive: list[str] = field(default_factory=list)
    negative: list[str] = field(default_factory=list)
    weight: str | None = None
    ignore: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    max_malformed: float = 0.0
    valid_share: float = 0.0
    seed: int = 0
