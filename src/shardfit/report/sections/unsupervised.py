"""What a topic model and a PCA found."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from shardfit.report.blocks import Bars, Block, Cell, Plot, Row, Section, Series, Table
from shardfit.report.drawing import BLUE, ORANGE
from shardfit.report.rendering import number, percent
from shardfit.storage.store import Folder

_MOST_TOPICS = 200
_N_WORDS = 12
_MOST_COMPONENTS = 6  # whose loadings are shown
_N_LOADINGS = 10


def topics_section(evaluated: Folder) -> Section:
    topics = sorted(evaluated.read_json("topics.json")["topics"], key=lambda x: -x["share"])
    rows: list[Row] = [
        [
            str(topic["topic"]),
            Cell(percent(topic["share"]), topic["share"] / topics[0]["share"]),
            f"{topic['coherence']:z.3f}",
            ", ".join(str(word) for word, _ in topic["words"][:_N_WORDS]),
        ]
        for topic in topics[:_MOST_TOPICS]
    ]
    title = f"The largest {len(rows):,} of {len(topics):,}" if topics[len(rows) :] else "By size"
    headings = "topic", "tokens", "coherence", "likeliest words"
    return Section("Topics", [Table(title, headings, rows, (3,), "whole")])


def components_section(evaluated: Folder) -> Section:
    components = evaluated.read_json("variance.json")["components"]
    shares = [own["share"] for own in components]
    totals = [own["cumulative_share"] for own in components]
    counts = range(len(components) + 1)
    columns = Series("", [count + 0.55 for count in counts], shares, BLUE, "columns")
    rising = Series("", counts, [0, *totals], BLUE, "dots" if len(totals) <= 30 else "line")
    rows = [
        [x["component"], number(x["variance"]), percent(x["share"]), percent(x["cumulative_share"])]
        for x in components[:10]
    ]
    blocks: list[Block] = [
        Plot("Scree plot", "component", "share of variance", [columns], "count", from_zero=True),
        Plot("Variance explained", "components", "share of variance", [rising], "count"),
        Table("The first components", ("component", "variance", "share", "so far"), rows),
    ]
    names = [own["component"] for own in components[:_MOST_COMPONENTS]]
    return Section("Components", [*blocks, *_loadings(evaluated, names)])


def _loadings(evaluated: Folder, names: list[str]) -> list[Bars]:
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(evaluated.read("loadings.parquet")))
    table, blocks = file.read(["input", *names]), []
    for at, name in enumerate(names, 1):
        loadings = table[name].to_numpy()
        largest = np.argsort(-np.abs(loadings), kind="stable")[:_N_LOADINGS]
        pairs = zip(table["input"].take(largest).to_pylist(), loadings[largest], strict=True)
        bars = [(str(label), float(value), f"{value:+z.3f}") for label, value in pairs]
        colours = [ORANGE if value < 0 else BLUE for _, value, _ in bars]
        blocks.append(Bars(f"Largest loadings of component {at}", bars, colours))
    return blocks
