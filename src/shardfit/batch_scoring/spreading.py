"""Scores an input as several parts, which on a cluster are tasks on its nodes."""

import shutil
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet

from shardfit.batch_scoring.keeping import kept_schema
from shardfit.batch_scoring.parts import Part, Scored, part_name, rejects_of, score_part, scorer_for
from shardfit.batch_scoring.writing import writing
from shardfit.data.rejects import Rejects
from shardfit.parallel.spread import spread
from shardfit.store import Folder, filesystem, replacing
from shardfit.table_scorer import TableScorer


def score_in_parts(whole: Part, staging: Folder, suffix: str) -> list[Scored]:
    parts, read_as = _split(whole)
    for number, part in enumerate(parts):
        part["out"] = staging.path(part_name(number, suffix))
    scored = list(spread(score_part, parts))
    _RejectsOfParts(whole["max_malformed"], scored).check_share()
    return [part | {"read_as": read_as} for part in scored]


def score_and_join(whole: Part, staging: Folder) -> list[Scored]:
    """Gives the files that `score_part` would."""
    scored, storage = score_in_parts(whole, staging, "parquet"), filesystem(staging.url)
    urls = [staging.path(part_name(number, "parquet")) for number in range(len(scored))]
    with storage.open(urls[0], "rb") as file:
        schema = pyarrow.parquet.read_schema(file)
    with writing(whole["out"], schema) as write:
        for url in urls:
            with storage.open(url, "rb") as file:
                for batch in pyarrow.parquet.ParquetFile(file).iter_batches():
                    write(batch)
    if rejects := [rejects_of(url) for url, x in zip(urls, scored, strict=True) if x["malformed"]]:
        with replacing(rejects_of(whole["out"])) as joined:
            for url in rejects:
                with storage.open(url, "rb") as file:
                    header = file.readline()
                    joined.write(header if url == rejects[0] else b"")
                    shutil.copyfileobj(file, joined)
    return scored


def _split(whole: Part) -> tuple[list[Part], str]:
    """Parts that are each read as they would be among the others; and how they are read."""
    scorer = scorer_for(whole)
    files, part = scorer.open_files(whole["urls"]), whole | {"is_whole": False}
    if not isinstance(scorer, TableScorer):
        return [part], scorer.describe(files)
    schema = kept_schema(files, whole["keep"])
    part["keep_as_text"] = [field.name for field in schema if field.type == pa.string()]
    parts = [
        part | {"urls": [file.url], "dialect": whole["dialect"] | vars(file.notation)}
        for file in files
        if file.names
    ]
    return parts, scorer.describe(files)


class _RejectsOfParts(Rejects):
    def __init__(self, allowed_share: float, scored: Sequence[Scored]) -> None:
        super().__init__(allowed_share)
        self._n_rows = sum(part["rows"] for part in scored)
        self.count = sum(part["malformed"] for part in scored)
        self.first = next((part["first_fault"] for part in scored if part["malformed"]), "")
