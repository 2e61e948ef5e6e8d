"""Draws docs/speed.svg from the first table of docs/performance.md: python benchmarks/chart.py"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"


def speeds() -> dict[str, float]:
    """Each row's description, and the ratio that it has in bold."""
    table = re.search(r"(^\|.*\n)+", (DOCS / "performance.md").read_text(), re.MULTILINE)[0]
    rows = re.findall(r"^\| (?:`[\w-]+`: )?(.+?) \|.*\*\*([\d.]+)\u00d7\*\*", table, re.MULTILINE)
    return {name: float(ratio) for name, ratio in rows}


def main() -> None:
    ratios = speeds()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shardfit"})
    figure, axes = plt.subplots(figsize=(8, 0.36 * len(ratios) + 0.9), layout="constrained")
    lengths = [ratio - 1 for ratio in ratios.values()]
    bars = axes.barh(list(ratios), lengths, left=1, height=0.6, color="#2a6f97")
    axes.bar_label(bars, [f"{ratio:g}\u00d7" for ratio in ratios.values()], padding=4)
    axes.set_xscale("log")
    ticks = [2**power for power in range(8) if 2**power < 2 * max(ratios.values())]
    axes.set_xticks(ticks, [f"{tick}\u00d7" for tick in ticks])
    axes.set(xlabel="speed against the fastest peer, on two cores (log scale)")
    axes.set_xlim(min(1, *ratios.values()), 1.4 * max(ratios.values()))
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
