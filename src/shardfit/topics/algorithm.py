"""LDA, as the steps see it. JAX is imported only to train."""

from typing import ClassVar

from shardfit.algorithms.interface import Algorithm, Fit, FitContext, ScoreOptions, Scoring
from shardfit.algorithms.summaries import EvaluateSummary, TrainSummary
from shardfit.evaluation.drift import OutputTally
from shardfit.parallel.compute import Compute
from shardfit.storage.cache import StepResult
from shardfit.storage.store import Draft, Folder
from shardfit.topics import model
from shardfit.topics.corpus import Corpus, Size
from shardfit.topics.evaluating import evaluate
from shardfit.topics.params import TopicParams, check_timer, cpu_workers
from shardfit.topics.preparing import DocumentInput
from shardfit.topics.scoring import TopicScorer, TopicTally


class TopicModel(Algorithm[TopicParams, Corpus]):
    input = DocumentInput()
    title, params = "A topic model", TopicParams
    file_name, unit = "topics.npz", "sweep"
    metrics: ClassVar = {None: ("coherence", "perplexity")}
    higher_is_better, held_out_metrics = ("coherence",), ("perplexity",)
    code: ClassVar = {"train": ["libshardfit_topics"]}

    def cpu_workers(self, binned: Folder) -> int:
        return cpu_workers(binned.read_json("size.json")["tokens"])

    def require_memory(self, params: TopicParams, binned: Folder, compute: Compute) -> None:
        from shardfit.topics.trainer import require_room

        require_room(Size.open(binned), params, compute)

    def fit(self, data: Corpus, params: TopicParams, context: FitContext) -> Fit:
        from shardfit.topics.trainer import train_topics

        check_timer(params)
        report = context.report or (lambda *_: None)
        compute, seed = context.compute, context.seed
        return train_topics(data, params, compute, seed, report, context.checkpoints)

    def load(self, content: bytes) -> model.TopicModel:
        return model.TopicModel.from_bytes(content)

    def evaluate(
        self, trained: StepResult[TrainSummary], prepared: Folder, draft: Draft
    ) -> EvaluateSummary:
        return evaluate(self.read(trained.folder), prepared, draft)

    def scorer(self, learned: model.TopicModel, fields: None, options: ScoreOptions) -> Scoring:
        return TopicScorer(learned, options.dialect)

    def output_tally(self, learned: model.TopicModel) -> OutputTally:
        return TopicTally(learned)
