"""The files that Shifu's and Angel's users expect of a model, by the layout of `deliver`."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from shardfit.fields import meta
from shardfit.foreign.column_config import write_column_config
from shardfit.foreign.delivering import IMPORTANCES, OWN_FOLDER, net_names
from shardfit.foreign.model_config import COLUMN_CONFIG
from shardfit.model import read_parts
from shardfit.nets.encog import write_net
from shardfit.nets.ensemble import Ensemble
from shardfit.storage.store import MANIFEST, Folder, to_json

if TYPE_CHECKING:
    from shardfit.job.schema import Deliver

FORMAT = 1
BAG = f"{OWN_FOLDER}/bag.json"  # what `.nn` files cannot hold, with the field meta
FIELDS = f"{OWN_FOLDER}/{meta.FILE_NAME}"


def files_of(
    model: Folder, deliver: "Deliver", read_columns: Callable[[], list[str]]
) -> dict[str, bytes]:
    """In the order to write them. Only nets need the names of the data's columns."""
    if deliver.layout in ("model", "angel"):
        files = {name: model.read(name) for name in (*model.manifest()["files"], MANIFEST)}
        if deliver.layout == "angel":
            files[IMPORTANCES] = _importances(
                json.loads(files["training.json"]), deliver.importance
            )
        return files
    _, fields, learned = read_parts(model)
    assert isinstance(learned, Ensemble)
    names, columns = net_names(deliver.layout, len(learned.nets)), read_columns()
    files = dict(zip(names, map(write_net, learned.nets), strict=True))
    if deliver.layout == "model_set":
        files[COLUMN_CONFIG] = write_column_config(fields, columns)
    bag = {"format": FORMAT, "nets": names, "combine": learned.combine, "columns": columns}
    return files | {FIELDS: model.read(meta.FILE_NAME), BAG: to_json(bag)}


def _importances(training: dict[str, dict[str, dict[str, float]]], measure: str) -> bytes:
    """A line for each feature that a tree uses, the most important first."""
    gains, counts = (training["importance_by"][name] for name in ("gain", "count"))
    values = {
        name: {"gain": gains[name], "count": int(count), "mean_gain": gains[name] / count}[measure]
        for name, count in counts.items()
        if count
    }
    ranked = sorted(values.items(), key=lambda pair: -pair[1])
    return "".join(f"{name} {value}\n" for name, value in ranked).encode()
