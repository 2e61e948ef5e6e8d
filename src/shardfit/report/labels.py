"""Fits text into a width, so that no number is cut and no two labels read alike."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from shardfit.report.rendering import showable

# A number, a date or a time, or else one character. A label is cut only between these.
_PIECE = re.compile(r"[-+]?\.?\d+(?:[-.,:/_]\d+)*(?:[eE][-+]?\d+)?%?|.", re.DOTALL)
# In ems, and rounded up from DejaVu Sans, which is as wide as a system's font gets.
_WIDTHS = (
    dict.fromkeys(map(chr, range(128)), 0.64)
    | dict.fromkeys("'ijlIJ ,./:;\\|", 0.34)
    | dict.fromkeys("f-()[]t!r", 0.42)
    | dict.fromkeys("ABCDGHKNOQRUVXZ&", 0.79)
    | dict.fromkeys("w#+<=>^~", 0.84)
    | dict.fromkeys("M%mW@…", 1.0)
)
_WIDEST = 1.1


def width_of(text: str) -> float:
    """In ems, at most."""
    return sum(_WIDTHS.get(letter, _WIDEST) for letter in showable(text))


def shortened(text: str, most: float) -> str:
    """To `most` ems. The middle goes, since long names often differ at their ends."""
    if width_of(text) <= most:
        return text
    pieces, room = _PIECE.findall(text), most - width_of("…")
    head = "".join(_fitting(pieces, 0.55 * room))
    tail = "".join(reversed(_fitting(reversed(pieces), room - width_of(head))))
    return f"{head}…{tail}"


def told_apart(labels: Sequence[str], most: float) -> list[str]:
    """Each within `most` ems. Those that would still read alike are numbered."""
    shown = [shortened(label, most) for label in labels]
    for places in _alike(shown):
        parts = _differences([labels[at] for at in places], most)
        for at, part in zip(places, parts, strict=True):
            shown[at] = shortened(part, most) if shown[at] != labels[at] else shown[at]
    taken = set(map(_as_read, shown))
    for places in _alike(shown):
        count = 0
        for at in places:
            while _as_read(shown[at]) in taken:
                mark = f" #{(count := count + 1)}"
                shown[at] = shortened(labels[at], most - width_of(mark)) + mark
            taken.add(_as_read(shown[at]))
    return shown


def _fitting(pieces: Iterable[str], room: float) -> list[str]:
    kept = []
    for piece in pieces:
        if (room := room - width_of(piece)) < 0:
            break
        kept.append(piece)
    return kept


def _alike(labels: Sequence[str]) -> list[list[int]]:
    places = defaultdict(list)
    for at, label in enumerate(labels):
        places[_as_read(label)].append(at)
    return [own for own in places.values() if len(own) > 1]


def _as_read(label: str) -> str:
    """A browser joins spaces, and draws nothing for a zero-width mark."""
    letters = unicodedata.normalize("NFC", showable(label))
    return " ".join("".join(x for x in letters if unicodedata.category(x) != "Cf").split())


def _differences(labels: Sequence[str], most: float) -> list[str]:
    """The part in which they differ, with as much on each side of it as fits."""
    each = [_PIECE.findall(label) for label in labels]
    n_first = _count_shared(each)
    n_last = _count_shared([pieces[n_first:][::-1] for pieces in each])
    for n_around in reversed(range(int(most) + 1)):
        start, end = max(n_first - n_around, 0), max(n_last - n_around, 0)
        parts = ["".join(pieces[start : len(pieces) - end]) for pieces in each]
        parts = ["…" * bool(start) + part + "…" * bool(end) for part in parts]
        if max(map(width_of, parts)) <= most:
            break
    return parts


def _count_shared(each: list[list[str]]) -> int:
    """How many first pieces are the same in all."""
    return len([*takewhile(lambda pieces: len({*pieces}) == 1, zip(*each, strict=False))])
