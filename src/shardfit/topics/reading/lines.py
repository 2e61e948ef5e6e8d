"""What the readers share: a text file's lines, and setting aside those that are malformed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from shardfit.data.batch import Batch, Fault, Lines
from shardfit.data.formats.text import TextFile
from shardfit.data.limits import MAX_LIBSVM_LINE_BYTES, row_too_long
from shardfit.data.rejects import Rejects


@dataclass(frozen=True)
class Run:
    """Some lines of a file, with no line breaks."""

    url: str
    numbers: Sequence[int]  # from 1
    texts: list[str]
    faults: Mapping[int, Fault]  # by position; those of lines that are not in the file's encoding

    def __len__(self) -> int:
        return len(self.texts)

    def without_blanks(self) -> "Run":
        kept = [at for at, text in enumerate(self.texts) if text.strip()]
        faults = {new: self.faults[old] for new, old in enumerate(kept) if old in self.faults}
        numbers, texts = [self.numbers[at] for at in kept], [self.texts[at] for at in kept]
        return Run(self.url, numbers, texts, faults)

    def screen(self, rejects: Rejects, faults: Mapping[int, Fault]) -> list[int]:
        """The positions of the malformed lines, if `rejects` allows any."""
        cells = pa.record_batch({"line": pa.nulls(len(self))})
        origin = Lines(self.numbers, self.texts)
        batch = Batch(self.url, 1, cells, True, origin, {**faults, **self.faults})
        return rejects.screen(batch, lambda _: None)[1]


def blanked(texts: list[str], malformed: list[int]) -> list[str]:
    unread = set(malformed)
    return ["" if at in unread else text for at, text in enumerate(texts)]


def read_lines(file: TextFile) -> Iterator[Run]:
    rest, first = b"", 1
    for chunk in file.chunks():
        *lines, rest = (rest + chunk).splitlines(keepends=True)  # the last may go on
        if len(rest) > MAX_LIBSVM_LINE_BYTES:
            raise row_too_long(file.url, first + len(lines), MAX_LIBSVM_LINE_BYTES)
        if lines:
            yield _decoded(file, first, lines)
        first += len(lines)
    if rest:
        yield _decoded(file, first, [rest])


def _decoded(file: TextFile, first: int, lines: list[bytes]) -> Run:
    texts, faults = [], {}
    for at, line in enumerate(lines):
        try:
            text = line.decode()
        except UnicodeDecodeError:
            text = line.decode(errors="backslashreplace")
            faults[at] = Fault(f"the text is not {file.describe()}", advice=" Set data.encoding.")
        if "\0" in text:
            faults[at] = Fault("it is binary, and not text")
        texts.append(text.rstrip("\r\n"))
    return Run(file.url, range(first, first + len(lines)), texts, faults)
