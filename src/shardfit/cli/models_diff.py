"""What `shardfit models --diff` prints."""

import json
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from shardfit.errors import listing

_MOST_LINES = 300  # of a part
_MOST_CHARACTERS = 100  # of a value
_MOST_NAMES, _MOST_LABELS = 40, 12
_DATA = {
    True: "They read the same files. With another seed, filter or split, the sets differ.",
    False: "They read different files, so each has metrics of its own rows.",
}
_DIGEST = {True: "They learned the same parameters.", False: "They learned different parameters."}


def describe(found: dict[str, Any]) -> str:
    facts = _DIGEST.get(found["same_digest"]), _DATA.get(found["same_data"])
    lines = [" ".join([f"From {found['from']} to {found['to']}.", *filter(None, facts)])]
    parts: dict[str, Callable[[Any], Iterator[str]]] = {
        "keys": _keys,
        "features": _features,
        "bins": _bins,
        "metrics": _metrics,
    }
    for name, spell in parts.items():
        own = iter(["cannot be compared"]) if found[name] is None else spell(found[name])
        shown = list(islice(own, _MOST_LINES)) or ["no difference"]
        if n_more := sum(1 for _ in own):
            shown.append(f"and {n_more:,} more lines, which --json has")
        lines += ["", name, *(f"  {line}" for line in shown)]
    return "\n".join(lines + ["", *found["notes"]] * bool(found["notes"]))


def _value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."


def _arrow(change: dict[str, Any], spell: Callable[[Any], str] = _value) -> str:
    return " -> ".join("none" if x is None else spell(x) for x in (change["from"], change["to"]))


def _keys(keys: dict[str, Any]) -> Iterator[str]:
    for name, change in keys.items():
        yield f"{name if name.isprintable() else repr(name)}: {_arrow(change)}"


def _features(features: dict[str, Any]) -> Iterator[str]:
    if features["target"]:
        yield f"the target: {_arrow(features['target'])}"
    if features["base_points"]:
        yield f"base points: {_arrow(features['base_points'])}"
    for how in ("added", "removed"):
        if features[how]:
            yield f"{how} {listing(features[how], _MOST_NAMES)}"
    for name, change in features["retyped"].items():
        yield f"{name!r}: {_arrow(change, str)}"


def _bins(bins: dict[str, Any]) -> Iterator[str]:
    for name, own in bins.items():
        clauses = []
        if coarse := own.get("coarse"):
            clauses.append(f"{_arrow(coarse, lambda labels: str(len(labels)))} coarse bins")
        if woe := own.get("woe"):
            label = max(woe, key=lambda x: abs(woe[x]["to"] - woe[x]["from"]))
            clauses.append(
                f"WOE moves most in {label!r:.60}, {_arrow(woe[label], '{:.3g}'.format)}"
            )
        if fine := own.get("fine"):
            clauses.append(f"other fine bins, {_arrow(fine)}")
        yield f"{name!r}: {'; '.join(clauses) or 'the same bins'}"
        if points := own.get("points"):  # which has the labels too
            yield from (f"  {x!r:.60}: {_arrow(own)} points" for x, own in points.items())
            continue
        for sign, side, other in (("-", "from", "to"), ("+", "to", "from")) if coarse else ():
            if labels := [x[:60] for x in coarse[side] or () if x not in (coarse[other] or ())]:
                yield f"  {sign} {listing(labels, _MOST_LABELS)}"


def _metrics(metrics: dict[str, Any]) -> Iterator[str]:
    for set_name, own in metrics.items():
        for name, change in own.items():
            before, after = change["from"], change["to"]
            by = "" if before is None or after is None else f" ({after - before:+.3g})"
            yield f"{set_name} {name}: {_arrow(change, '{:.6g}'.format)}{by}"
