"""Writes a model as Harp's LDA does."""

from itertools import pairwise

from shardfit.topics.model import TopicModel


def harp_files(model: TopicModel) -> dict[str, bytes]:
    """The word model has a line `word topic:count ...` for each word, its largest count first."""
    counts, vocabulary, lines = model.counts, model.vocabulary, []
    for number, (start, stop) in zip(vocabulary.numbers, pairwise(counts.indptr), strict=True):
        cells = zip(
            counts.indices[start:stop].tolist(), counts.data[start:stop].tolist(), strict=True
        )
        pairs = (f" {topic}:{n}" for topic, n in sorted(cells, key=lambda cell: -cell[1]))
        lines.append(f"{number}{''.join(pairs)}\n")
    likelihood = model.last_sweep["word_log_likelihood"] * int(counts.sum())
    files = {
        f"tmp_word_model/{model.last_sweep['sweep']}/0": "".join(lines),
        "evaluation": f"{likelihood}\n",
    }
    if vocabulary.words and vocabulary.numbers[-1] == len(vocabulary) - 1:
        files["vocabulary.txt"] = "".join(f"{word}\n" for word in vocabulary.words)
    return {name: text.encode() for name, text in files.items()}
