"""export: the model in other formats, each proved against the model itself."""

from importlib import import_module
from typing import TYPE_CHECKING

from shardfit.algorithms import algorithm
from shardfit.cache import Step, StepResult, Summary
from shardfit.code_version import code_version
from shardfit.data.shards import PreparedTable
from shardfit.export.parity import check_parity
from shardfit.model import read_parts
from shardfit.store import Draft

if TYPE_CHECKING:
    from shardfit.job.schema import Job


def plan(job: "Job", prepared: StepResult, trained: StepResult) -> Step:
    modules = {name: algorithm(job.model.algorithm).exporters[name] for name in sorted(job.export)}

    def export(draft: Draft) -> Summary:
        _, fields, learned = read_parts(trained.folder)
        rows = next(PreparedTable.open(prepared.folder).read("train"))
        exports = {}
        for name, module in modules.items():
            exported = import_module(module).export(learned, fields)
            exports[name] = {"file": f"model.{name}"} | check_parity(
                name, exported, learned, fields, rows
            )
            draft.write(f"model.{name}", exported)
        return {"exports": exports}

    code = code_version(__name__, *modules.values())
    return Step("export", export, code, {"export": list(modules)}, {"the model": trained.key})
