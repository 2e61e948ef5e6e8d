"""PCA on a GPU, beside the same machine's CPU, on rows far from the origin."""

import tempfile
from argparse import Namespace
from typing import Any

import pca

ROWS = 500_000


def fits(options: Namespace) -> dict[str, Any]:
    figures: dict[str, Any] = {"rows": min(options.rows, ROWS)}
    with tempfile.TemporaryDirectory() as scratch:
        pca.save_rows(scratch, figures["rows"], offset=1e6)
        for case, device in (("cpu", "cpu"), ("gpu, first fit", "gpu"), ("gpu", "gpu")):
            figures[case] = pca.timed_fit(pca.OURS, scratch, device=device)
    return figures
