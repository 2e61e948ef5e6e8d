"""The plain sampler on a GPU, beside the native one on the same machine's CPU."""

import time
from argparse import Namespace
from itertools import product
from typing import Any

import corpora

from shardfit import LDA

TOKENS, SWEEPS = 2_000_000, 20


def fits(options: Namespace) -> dict[str, Any]:
    counts = corpora.made_up(min(options.rows, TOKENS))
    figures: dict[str, Any] = {"tokens": int(counts.sum()), "sweeps": min(options.rounds, SWEEPS)}
    for topics, device in product((100, 1000), ("cpu", "gpu")):
        model = LDA(topics=topics, sweeps=figures["sweeps"], device=device, workers=1)
        started = time.perf_counter()
        likelihood = model.fit(counts).log_likelihood_
        seconds = time.perf_counter() - started
        figures[f"{device}, {topics} topics"] = {"seconds": seconds, "log_likelihood": likelihood}
    return figures
