"""Drives the sweeps from the host, and reports the likelihood as they go."""

import logging

from shardfit.algorithms import Outcome, Report
from shardfit.native import use_native
from shardfit.parallel.compute import Compute
from shardfit.parallel.workers import Workers
from shardfit.topics.corpus import Corpus
from shardfit.topics.model import TopicModel
from shardfit.topics.native_sampler import NativeSampler
from shardfit.topics.params import TopicParams
from shardfit.topics.plain_sampler import PlainSampler
from shardfit.topics.records import Sampler
from shardfit.topics.session import MOST_SWEEPS, Session

log = logging.getLogger(__name__)


def train_topics(
    corpus: Corpus, params: TopicParams, compute: Compute, seed: int, report: Report
) -> Outcome:
    """Trains on this process's devices."""
    workers = Workers.first(compute.workers, compute.device)
    sampler = choose_sampler(compute.kernels, workers, corpus.n_tokens, params.topics)
    kind = "native" if isinstance(sampler, NativeSampler) else "plain"
    log.info("Sampling %d topics on %s, with the %s sampler.", params.topics, workers, kind)

    session, history = Session(corpus.counts, params, seed, workers, sampler), []
    while session.sweeps < params.sweeps:
        history.append(session.advance(min(params.sweeps - session.sweeps, MOST_SWEEPS)))
        shown = ["log_likelihood", "sampled"] if params.timer else ["log_likelihood"]
        report(session.sweeps, params.sweeps, {name: history[-1][name] for name in shown})

    counts, priors = session.word_counts(), (float(params.alpha), float(params.beta))
    model = TopicModel(counts, corpus.vocabulary, *priors, history[-1], corpus.reading)
    parallel = {"mode": "model", "workers": len(workers), "sampler": kind}
    return Outcome(model, {"parallel": parallel}, history)


def choose_sampler(kernels: str, workers: Workers, n_tokens: int, n_topics: int) -> Sampler:
    if use_native(kernels, "gpu" if workers.on_gpu else "cpu"):
        return NativeSampler()
    return PlainSampler.suiting(n_tokens // (2 * len(workers) ** 2), n_topics, workers.on_gpu)
