"""Which code is in each step's cache key.

A key also holds those of the steps before it, so a step lists only what it adds. A module counts
for the step that names it most closely. `tests/steps/test_code.py` holds the lists to the imports.
"""

from shardfit.algorithms.interface import AnyAlgorithm
from shardfit.storage.code_version import code_version

_SHARED = {
    "prepare": "shardfit.data shardfit.parallel shardfit.storage shardfit.errors shardfit.hashing "
    "shardfit.native shardfit.parameters numpy openpyxl pyarrow scipy",
    "bin": "shardfit.fields shardfit.arrays libshardfit_native",
    "train": "shardfit.algorithms shardfit.model shardfit.evaluation.metrics jax scikit-learn",
    "evaluate": "shardfit.evaluation",
    "export": "shardfit.export onnx onnxruntime",
}


def declared_code(chosen: AnyAlgorithm) -> dict[str, list[str]]:
    names = {step: [f"shardfit.steps.{step}", *own.split()] for step, own in _SHARED.items()}
    names["prepare"].append(type(chosen.input).__module__)
    names["train"].append(".".join(type(chosen).__module__.split(".")[:2]))
    for step, more in (*chosen.input.code.items(), *chosen.code.items()):
        names[step] += more
    return names


def code_of(step: str, chosen: AnyAlgorithm) -> str:
    names = declared_code(chosen)
    own = names.pop(step)
    return code_version(tuple(own), tuple(name for other in names.values() for name in other))
