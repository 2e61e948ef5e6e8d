"""Epochs of a net on a GPU, beside the same machine's CPU."""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import nets
from gpu_trees import Figures

ROWS, EPOCHS = 500_000, 3
CASES = {  # the contender, its batch size and its device
    "cpu, batches of 256": (nets.OURS, 256, "cpu"),
    "gpu, batches of 256": (nets.OURS, 256, "gpu"),
    "gpu, batches of 4096": (nets.OURS, 4096, "gpu"),
    "gpu, batches of 4096, 5 bags": (nets.BAGGED, 4096, "gpu"),
}


def fits(options: Namespace) -> Figures:
    yield "rows", (n_rows := min(options.rows, ROWS))
    with tempfile.TemporaryDirectory() as scratch:
        nets.save_table(scratch, n_rows)
        for case, (name, batch_size, device) in CASES.items():
            make = partial(nets.trainer, name, batch_size=batch_size, device=device, workers=1)
            timed = nets.timed_epochs(make, EPOCHS, Path(scratch))
            if timed["epoch_seconds"] <= 0:  # a difference of two fits, lost in their noise
                timed["epoch_seconds"] = "too short to time"
            yield case, {key: timed[key] for key in (*nets.TIMES, "auc")}
