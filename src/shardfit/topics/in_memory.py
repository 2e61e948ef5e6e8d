"""Reads texts and matrices that a program already holds."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from shardfit.errors import InputError
from shardfit.topics.documents import Documents, row_names


def are_texts(given: Any) -> bool:
    """A list, array or series with a string in it."""
    if isinstance(given, str):
        raise InputError("Expected a sequence of texts, but got one text. Put it in a list.")
    is_flat = isinstance(given, list | tuple) or getattr(given, "ndim", None) == 1
    return is_flat and any(isinstance(item, str) for item in given)


def text_documents(texts: Any, names: list[str] | None = None) -> Documents:
    """A missing text is an empty document."""
    from shardfit.topics.tokenising import tokens_of  # counts alone need no `regex`

    def tokens(row: int, text: Any) -> list[str]:
        if isinstance(text, str):
            return tokens_of(text)
        if str(text) in ("None", "nan", "<NA>"):
            return []
        raise InputError(f"Document {row} is not a text, but {text!r:.80}.")

    return Documents.of_tokens(
        names or row_names(len(texts)), map(tokens, range(len(texts)), texts)
    )


def matrix_documents(matrix: Any, source: str) -> Documents:
    """Column i counts the word whose number is i."""
    counts = csr_array(matrix.astype(np.float64))
    counts.sum_duplicates()
    values = counts.data
    if (values < 0).any():
        raise InputError(f"Negative values in data: {source} must hold counts of words.")
    if len(odd := values[(values != np.floor(values)) | (values > 2**53)]):
        raise InputError(f"{source} must hold whole counts of words, but it has {odd[0]:g}.")
    counts = counts.astype(np.int64)
    counts.eliminate_zeros()
    return Documents(row_names(counts.shape[0]), row_names(counts.shape[1]), counts, True)
