"""Checks the bins that a user wrote, in a job or in a field meta. Each raises ValueError."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from shardfit.data.dates import day_number
from shardfit.data.vectors import as_float32
from shardfit.errors import listing


def checked_edges(given: Any) -> list[float]:
    """An ISO date stands for its days since 1970."""
    if not isinstance(given, list):
        raise ValueError("must be a list of numbers or dates")
    edges = [checked_number(edge) for edge in given]
    rounded = as_float32(np.array(edges, np.float64))
    if not np.isfinite(rounded).all():
        raise ValueError("must be finite; the first and last bins are open already")
    if not (rounded[:-1] < rounded[1:]).all():
        raise ValueError("must rise strictly, even when rounded to float32")
    return edges


def checked_number(given: Any) -> float:
    if isinstance(given, int | float) and not isinstance(given, bool):
        return float(given)
    with suppress(ValueError):
        return float(given if isinstance(given, str) else "")
    if isinstance(given, str) and (days := day_number(given)) is not None:
        return days
    raise ValueError(f"has {given!r:.40}, which is no number and no YYYY-MM-DD date")


def checked_groups(given: Any) -> list[list[str]]:
    """A lone category is a group of one."""
    if not isinstance(given, list):
        raise ValueError("must be a list of groups, each a list of categories")
    groups = [checked_categories(group if isinstance(group, list) else [group]) for group in given]
    if not all(groups):
        raise ValueError("cannot have an empty group")
    checked_categories([category for group in groups for category in group])
    return groups


def checked_categories(given: Any) -> list[str]:
    if not isinstance(given, list) or not all(isinstance(x, str | int | float) for x in given):
        raise ValueError("must list categories, as text")
    texts = [str(value).lower() if isinstance(value, bool) else str(value) for value in given]
    if "" in texts:
        raise ValueError("cannot list the empty text, which is missing")
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise ValueError(f"cannot list {listing(repeated)} twice")
    return texts
