"""The steps before training: files to documents, and documents to counts of the chosen words."""

import io
from dataclasses import dataclass, replace
from itertools import islice
from typing import IO, Any

import numpy as np

from shardfit.algorithms import Findings, Source
from shardfit.data.formats.text import TextFile
from shardfit.data.rejects import Rejects
from shardfit.errors import InputError
from shardfit.hashing import row_uniforms
from shardfit.store import Draft, Folder, to_json
from shardfit.topics.archive import packed, unpacked
from shardfit.topics.corpus import Corpus
from shardfit.topics.documents import Documents, stacked
from shardfit.topics.params import VocabularyParams
from shardfit.topics.reading.files import CorpusFiles
from shardfit.topics.reading.numbered import read_spellings
from shardfit.topics.vocabulary import choose_vocabulary, describe_reasons

_FILE_NAME = "documents.npz"


@dataclass(frozen=True)
class Prepared:
    documents: Documents  # of every input, in order
    sets: list[str]  # each document's
    spellings: list[str] | None  # from data.vocabulary
    reading: dict[str, Any]  # keys of `data:` that scoring inherits

    @property
    def set_names(self) -> list[str]:
        return [name for name in ("train", "valid", "test") if name in self.sets]

    def of_set(self, name: str) -> Documents:
        return self.documents[np.flatnonzero(np.array(self.sets) == name)]

    def save(self, draft: Draft) -> None:
        own = {key: getattr(self.documents, key) for key in ("names", "words", "is_numbered")}
        rest = {"sets": self.sets, "spellings": self.spellings, "reading": self.reading}
        draft.write(_FILE_NAME, packed(self.documents.counts, documents=own, **rest))

    @classmethod
    def open(cls, folder: Folder) -> "Prepared":
        counts, facts = unpacked(folder.read(_FILE_NAME))
        return cls(Documents(counts=counts, **facts.pop("documents")), **facts)


def check(source: Source) -> Findings:
    return _read(source, None, n_batches=1)[1]


def prepare(source: Source, draft: Draft) -> Findings:
    prepared, findings = _read(source, rejects := io.BytesIO())
    if "train" not in prepared.sets:
        raise InputError("data.valid: every document fell in the validation split. Lower it.")
    prepared.save(draft)
    if rejects.tell():
        draft.write("rejects.csv", rejects.getvalue())
    return replace(findings, rows={name: prepared.sets.count(name) for name in prepared.set_names})


def choose_words(folder: Folder, params: VocabularyParams, draft: Draft) -> Findings:
    prepared = Prepared.open(folder)
    training = prepared.of_set("train")
    vocabulary, left_out = choose_vocabulary(training, params, prepared.spellings)
    corpus = Corpus(vocabulary.counts_in(training), vocabulary, prepared.reading)
    corpus.save(draft)
    draft.write("size.json", to_json({"format": 1, "tokens": corpus.n_tokens}))
    notes = [f"Training has {corpus.n_tokens:,} tokens of {len(vocabulary):,} words."]
    if left_out:
        notes.append(f"Words left out: {describe_reasons(left_out)}.")
    return Findings(notes=notes)


def _read(
    source: Source, rejects_file: IO[bytes] | None, n_batches: int | None = None
) -> tuple[Prepared, Findings]:
    settings, parts, sets, findings = source.settings, [], [], Findings()
    reading = {key: getattr(settings, key) for key in ("format", "text", "id", "encoding")}
    for name, urls in source.urls.items():
        files, rejects = CorpusFiles(urls, settings), Rejects(settings.max_malformed, rejects_file)
        n_read = 0
        for part in islice(files.read(rejects), n_batches):
            rows = np.setdiff1d(np.arange(len(part)), part.malformed)
            share = settings.valid_share if name == "train" else 0
            is_held = row_uniforms(settings.seed, "validation", n_read + rows) < share
            sets += np.where(is_held, "valid", name).tolist()
            parts.append(part[rows])
            n_read += len(part)
        if not n_read:
            raise InputError(f"data.{name} has no documents: {urls[0]} is empty.")
        if name == "train" and files.format == "table":
            reading["text"] = files.text
        findings.notes.append(f"data.{name} is read as {files.describe()}.")
        findings.left_out[name] = {"malformed": rejects.count} if rejects.count else {}
        if rejects.count:
            findings.warnings.append(f"The first malformed row of data.{name} is {rejects.first}")
    documents = stacked(parts)
    return Prepared(documents, sets, _spellings(source, documents), reading), findings


def _spellings(source: Source, documents: Documents) -> list[str] | None:
    if (url := source.settings.vocabulary) is None:
        return None
    if not documents.is_numbered:
        raise InputError("data.vocabulary names numbered words, but the data is raw text.")
    words = read_spellings(TextFile(url, source.settings.encoding))
    if documents.words and (needed := int(documents.words[-1]) + 1) > len(words):
        raise InputError(f"{url} has {len(words):,} words, but the data needs {needed:,}.")
    return words
