"""Cuts text in any script into words."""

import unicodedata
from itertools import filterfalse, pairwise

import regex

# The letters of the scripts that put no space between words.
_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]&&\p{L}]"
_SPACED = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
_WORD = regex.compile(rf"{_SPACED}(?:[\p{{M}}{_SPACED}]|\u200c\p{{L}})+|\p{{Hangul}}", regex.V1)
_ASCII_WORD = regex.compile(r"[a-z0-9]{2,}")  # the same, only faster
_CHARACTER = regex.compile(rf"{_UNSPACED}\p{{M}}*", regex.V1)
_RUN = regex.compile(rf"(?:{_CHARACTER.pattern})+", regex.V1)
_UNSEEN = dict.fromkeys(map(ord, "\N{SOFT HYPHEN}\N{ZERO WIDTH JOINER}\N{WORD JOINER}"))


def normalised(text: str) -> str:
    """One spelling for a word, however it was typed."""
    if text.isascii():
        return text.lower()
    lowered = unicodedata.normalize("NFKC", text.translate(_UNSEEN)).lower()
    return lowered.replace("i\N{COMBINING DOT ABOVE}", "i")  # what Turkish İ becomes


def tokens_of(text: str) -> list[str]:
    """Runs of two or more letters, marks and digits, but not numbers.

    In a script with no spaces, each pair of neighbouring characters stands for a word.
    """
    text = normalised(text)
    if text.isascii():
        return list(filterfalse(str.isdigit, _ASCII_WORD.findall(text)))
    tokens = list(filterfalse(str.isnumeric, _WORD.findall(text)))
    for characters in map(_CHARACTER.findall, _RUN.findall(text)):
        tokens += map("".join, pairwise(characters)) if characters[1:] else characters
    return tokens
