"""LDA, as the steps see it. Every job imports this, so each part is imported only when used."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from shardfit.algorithms.interface import (
    Algorithm,
    Binning,
    Code,
    Fit,
    FitContext,
    InputKind,
    Preview,
    ScoreOptions,
    Scoring,
    Source,
)
from shardfit.algorithms.summaries import BinSummary, EvaluateSummary, PrepareSummary, TrainSummary
from shardfit.data.dialect import CORPUS_KEYS
from shardfit.data.files import file_names, fingerprint
from shardfit.errors import InputError
from shardfit.evaluation.drift import OutputTally
from shardfit.parallel.compute import Compute
from shardfit.storage.cache import StepResult
from shardfit.storage.store import Draft, Folder, filesystem
from shardfit.topics.params import TopicParams, VocabularyParams, check_timer, cpu_workers


class Documents(InputKind[Any]):
    """Its data is a `Corpus`."""

    reads, valid_share = "corpus", 0.1
    data_keys = (*CORPUS_KEYS, "max_malformed")
    bin_params = VocabularyParams
    code: ClassVar[Code] = {"prepare": ["shardfit.topics", "regex"], "bin": ["scikit-learn"]}

    def check(self, source: Source, params: TopicParams, binning: Binning) -> Preview:
        from shardfit.topics.preparing import check

        check_timer(params)
        self.fingerprints(source)
        return check(source)

    def fingerprints(self, source: Source) -> dict[str, Any]:
        names = {name: file_names(urls) for name, urls in source.urls.items()}
        if (url := source.settings.vocabulary) and not filesystem(url).isfile(url):
            raise InputError(f"data.vocabulary must be a file, but {url} is none.")
        return {"the name of a file": names, "data.vocabulary": url and fingerprint(url)}

    def prepare(self, source: Source, params: Any, draft: Draft) -> PrepareSummary:
        from shardfit.topics.preparing import prepare

        return prepare(source, draft)

    def bin(self, prepared: Folder, binning: Binning, draft: Draft) -> BinSummary:
        from shardfit.topics.preparing import choose_words

        return choose_words(prepared, binning.params, draft)

    def open(self, prepared: Folder, binned: Folder, context: FitContext) -> Any:
        from shardfit.topics.corpus import Corpus

        return Corpus.open(binned)


class TopicModel(Algorithm[TopicParams, Any]):
    input = Documents()
    title, params = "A topic model", TopicParams
    file_name, unit = "topics.npz", "sweep"
    metrics: ClassVar[Mapping[str | None, Sequence[str]]] = {None: ("coherence", "perplexity")}
    higher_is_better, held_out_metrics = ("coherence",), ("perplexity",)
    code: ClassVar[Code] = {"train": ["libshardfit_topics"]}

    def cpu_workers(self, binned: Folder) -> int:
        return cpu_workers(binned.read_json("size.json")["tokens"])

    def require_memory(self, params: TopicParams, binned: Folder, compute: Compute) -> None:
        from shardfit.topics.corpus import Size
        from shardfit.topics.trainer import require_room

        require_room(Size.open(binned), params, compute)

    def fit(self, data: Any, params: TopicParams, context: FitContext) -> Fit:
        from shardfit.topics.trainer import train_topics

        check_timer(params)
        report = context.report or (lambda *_: None)
        compute, seed = context.compute, context.seed
        return train_topics(data, params, compute, seed, report, context.checkpoints)

    def load(self, content: bytes) -> Any:
        from shardfit.topics import model

        return model.TopicModel.from_bytes(content)

    def evaluate(
        self, trained: StepResult[TrainSummary], prepared: Folder, draft: Draft
    ) -> EvaluateSummary:
        from shardfit.topics.evaluating import evaluate

        return evaluate(self.read(trained.folder), prepared, draft)

    def scorer(self, learned: Any, fields: None, options: ScoreOptions) -> Scoring:
        from shardfit.topics.scoring import TopicScorer

        return TopicScorer(learned, options.dialect)

    def output_tally(self, learned: Any) -> OutputTally:
        from shardfit.topics.scoring import TopicTally

        return TopicTally(learned)
