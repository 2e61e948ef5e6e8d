"""From the sums of leaves to predictions."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from shardfit.data.settings import Task

Link = Literal["identity", "exp", "logistic", "softmax"]

# Of models in the first format, which did not name theirs.
USUAL_LINKS: dict[Task, Link] = {
    "binary": "logistic",
    "multiclass": "softmax",
    "regression": "identity",
}


def predictions(margins: NDArray[np.float64], link: Link, task: Task) -> NDArray[np.float64]:
    """Works on the last axis. A binary model has one margin, and gives both probabilities."""
    if link == "logistic":
        return expit(np.concatenate([-margins, margins], axis=-1))
    if link == "softmax":
        return softmax(margins, axis=-1)
    if task == "regression":
        return np.exp(margins) if link == "exp" else margins
    shares = margins.clip(0, 1)
    return np.concatenate([1 - shares, shares], axis=-1) if task == "binary" else shares


def with_odds_scaled(shares: NDArray[np.float64], factor: float) -> NDArray[np.float64]:
    shares = shares.clip(0, 1)
    return factor * shares / (1 - shares + factor * shares)
