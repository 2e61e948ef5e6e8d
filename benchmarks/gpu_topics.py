"""The plain sampler on a GPU, beside the native one on the same machine's CPU."""

import time
from argparse import Namespace
from itertools import product

import corpora
from gpu_trees import Figures

from shardfit import LDA

TOKENS, SWEEPS = 2_000_000, 20


def fits(options: Namespace) -> Figures:
    counts = corpora.made_up(min(options.rows, TOKENS))
    yield "tokens", int(counts.sum())
    yield "sweeps", (sweeps := min(options.rounds, SWEEPS))
    for topics, device in product((100, 1000), ("cpu", "gpu")):
        model = LDA(topics=topics, sweeps=sweeps, device=device, workers=1)
        started = time.perf_counter()
        likelihood = model.fit(counts).log_likelihood_
        seconds = time.perf_counter() - started
        yield f"{device}, {topics} topics", {"seconds": seconds, "log_likelihood": likelihood}
