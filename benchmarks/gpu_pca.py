"""PCA on a GPU, beside the same machine's CPU, on rows far from the origin."""

import tempfile
from argparse import Namespace

import pca
from gpu_trees import Figures

ROWS = 500_000


def fits(options: Namespace) -> Figures:
    yield "rows", (n_rows := min(options.rows, ROWS))
    with tempfile.TemporaryDirectory() as scratch:
        pca.save_rows(scratch, n_rows, offset=1e6)
        for case, device in (("cpu", "cpu"), ("gpu, first fit", "gpu"), ("gpu", "gpu")):
            yield case, pca.timed_fit(pca.OURS, scratch, device=device)
