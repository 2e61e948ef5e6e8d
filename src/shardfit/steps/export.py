"""export: the model in other formats, each proved against the model itself."""

from importlib import import_module
from typing import TYPE_CHECKING

from shardfit.algorithms.interface import algorithm
from shardfit.data.shards import PreparedTable
from shardfit.export.parity import check_parity
from shardfit.export.refusals import check_exports, check_fields
from shardfit.model import read_parts
from shardfit.storage.cache import Step, StepResult, Summary
from shardfit.storage.code_version import code_version
from shardfit.storage.store import Draft

if TYPE_CHECKING:
    from shardfit.job.schema import Job

# XGBoost tells its formats apart by the ending.
_FILE_NAMES = {"onnx": "model.onnx", "pmml": "model.pmml", "xgboost": "model.xgboost.json"}


def plan(job: "Job", prepared: StepResult, trained: StepResult) -> Step:
    check_exports(job)
    modules = {name: algorithm(job.model.algorithm).exporters[name] for name in sorted(job.export)}

    def export(draft: Draft) -> Summary:
        _, fields, learned = read_parts(trained.folder)
        check_fields(job, fields)
        rows = next(PreparedTable.open(prepared.folder).read("train"))
        exports = {}
        for name, module in modules.items():
            exported = import_module(module).export(learned, fields)
            parity = check_parity(name, exported, learned, fields, rows)
            draft.write(_FILE_NAMES[name], exported)
            exports[name] = {"file": _FILE_NAMES[name]} | parity
        return {"exports": exports}

    code = code_version(__name__, *modules.values())
    return Step("export", export, code, {"export": list(modules)}, {"the model": trained.key})
