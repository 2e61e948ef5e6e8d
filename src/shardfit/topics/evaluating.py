"""The step after training: metrics, and the files that describe the topics."""

import io
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from shardfit.algorithms import Findings, Stored
from shardfit.data.dialect import Dialect
from shardfit.store import Draft, to_json
from shardfit.topics.harp import harp_files
from shardfit.topics.model import TopicModel
from shardfit.topics.preparing import Prepared
from shardfit.topics.quality import COHERENT_WORDS, coherences, perplexity
from shardfit.topics.scoring import Coverage, TopicScorer

_TOP_WORDS = 20
_TOPICS_SHOWN = 200


def evaluate(model: TopicModel, stored: Stored, draft: Draft) -> Findings:
    prepared, findings = Prepared.open(stored.prepared), Findings()
    sets = {name: prepared.of_set(name) for name in prepared.set_names}
    known = {name: model.vocabulary.counts_in(documents) for name, documents in sets.items()}
    coherence = coherences(model, known["train"])
    topics = _describe_topics(model, coherence.tolist())
    draft.write("topics.json", to_json({"format": 1, "topics": topics}))
    findings.tables["Topics"] = [
        topic | {"words": " ".join(word for word, _ in topic["words"][:COHERENT_WORDS])}
        for topic in sorted(topics, key=lambda topic: -topic["share"])[:_TOPICS_SHOWN]
    ]
    draft.write("document_topics.parquet", _document_topics(model, prepared))
    for name, content in harp_files(model).items():
        draft.write(name, content)

    for name, counts in known.items():
        metrics: dict[str, float] = {}
        if name == "train":
            metrics["log_likelihood"] = model.last_sweep["log_likelihood"]
            metrics["coherence"] = float(coherence.mean())
        elif (value := perplexity(model, counts)) is not None:
            metrics["perplexity"] = value
        else:
            findings.warnings.append(f"The {name} set has too few known words for a perplexity.")
        (coverage := Coverage()).add(sets[name], counts)
        findings.notes.append(f"In the {name} set, {coverage}.")
        findings.metrics[name] = metrics | {
            "empty_documents": coverage.empty_documents,
            "unknown_tokens": coverage.unknown_tokens,
        }
    return findings


def _describe_topics(model: TopicModel, coherence: list[float]) -> list[dict[str, Any]]:
    labels, totals = model.vocabulary.labels, model.counts.sum(axis=0)
    return [
        {
            "topic": topic,
            "share": round(float(totals[topic] / totals.sum()), 6),
            "coherence": round(coherence[topic], 4),
            "words": [[labels[at], float(f"{model.chances[at, topic]:.4g}")] for at in words],
        }
        for topic, words in enumerate(model.top_words(_TOP_WORDS))
    ]


def _document_topics(model: TopicModel, prepared: Prepared) -> bytes:
    """What `score` gives for every document, and its set."""
    scorer, file, done = TopicScorer(model, Dialect()), io.BytesIO(), 0
    column = pa.field("set", pa.string())
    with pyarrow.parquet.ParquetWriter(file, scorer.schema.insert(1, column)) as writer:
        for batch in scorer.score_documents(prepared.documents):
            writer.write_batch(batch.add_column(1, column, prepared.sets[done : done + len(batch)]))
            done += len(batch)
    return file.getvalue()
