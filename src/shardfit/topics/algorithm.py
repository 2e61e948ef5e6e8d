"""LDA, as the pipeline sees it. Every job imports this, so each part is imported only when used."""

from typing import TYPE_CHECKING, Any

from shardfit.algorithms.interface import (
    Findings,
    NoTarget,
    Outcome,
    Report,
    Scoring,
    Source,
    Stored,
)
from shardfit.data.dialect import CORPUS_KEYS, Dialect
from shardfit.data.files import file_names, fingerprint
from shardfit.errors import InputError
from shardfit.parallel.compute import Compute
from shardfit.storage.store import Draft, Folder, filesystem
from shardfit.topics.params import TopicParams, VocabularyParams, check_timer, cpu_workers

if TYPE_CHECKING:
    from shardfit.topics.model import TopicModel


class Topics(NoTarget):
    params, bin_params = TopicParams, VocabularyParams
    data_keys = (*CORPUS_KEYS, "max_malformed")
    valid_share = 0.1
    file_name, unit = "topics.npz", "sweep"

    def check(self, source: Source, params: TopicParams) -> Findings:
        from shardfit.topics.preparing import check

        check_timer(params)
        self.fingerprints(source)
        return check(source)

    def fingerprints(self, source: Source) -> dict[str, Any]:
        names = {name: file_names(urls) for name, urls in source.urls.items()}
        if (url := source.settings.vocabulary) and not filesystem(url).isfile(url):
            raise InputError(f"data.vocabulary must be a file, but {url} is none.")
        return {"the name of a file": names, "data.vocabulary": url and fingerprint(url)}

    def prepare(self, source: Source, params: Any, draft: Draft) -> Findings:
        from shardfit.topics.preparing import prepare

        return prepare(source, draft)

    def bin(self, prepared: Folder, params: VocabularyParams, draft: Draft) -> Findings:
        from shardfit.topics.preparing import choose_words

        return choose_words(prepared, params, draft)

    def cpu_workers(self, binned: Folder) -> int:
        return cpu_workers(binned.read_json("size.json")["tokens"])

    def fit(self, stored: Stored, params: TopicParams, compute: Compute, report: Report) -> Outcome:
        from shardfit.topics.corpus import Corpus, Size
        from shardfit.topics.trainer import require_room, train_topics

        check_timer(params)
        require_room(Size.open(stored.binned), params, compute)
        corpus = Corpus.open(stored.binned)
        return train_topics(corpus, params, compute, stored.seed, report, stored.checkpoints)

    def load(self, content: bytes) -> "TopicModel":
        from shardfit.topics.model import TopicModel

        return TopicModel.from_bytes(content)

    def evaluate(self, learned: "TopicModel", stored: Stored, draft: Draft) -> Findings:
        from shardfit.topics.evaluating import evaluate

        return evaluate(learned, stored, draft)

    def scoring(self, learned: "TopicModel", dialect: Dialect) -> Scoring:
        from shardfit.topics.scoring import TopicScorer

        return TopicScorer(learned, dialect)


ALGORITHMS = {"lda": Topics()}
