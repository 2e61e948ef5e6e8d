"""Which code is in each step's cache key.

A key also holds those of the steps before it, so a step lists only what it adds. A module counts
for the step that names it most closely. `tests/steps/test_code.py` holds the lists to the imports.
"""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import chain
from pathlib import Path

import shardfit
from shardfit.algorithms.interface import AnyAlgorithm
from shardfit.native import library_path

_SHARED = {
    "prepare": "shardfit.data shardfit.parallel shardfit.storage shardfit.errors shardfit.hashing "
    "shardfit.native shardfit.parameters chardet numpy openpyxl pyarrow scipy",
    "bin": "shardfit.fields shardfit.arrays libshardfit_native",
    "train": "shardfit.algorithms shardfit.model shardfit.evaluation.metrics jax scikit-learn",
    "evaluate": "shardfit.evaluation",
    "export": "shardfit.export duckdb onnx onnxruntime",
}
# These lie in a step's packages, but no step runs them.
_IN_NO_STEP = (
    "shardfit.storage.cleaning",
    "shardfit.trees.estimators",
    "shardfit.nets.estimators",
    "shardfit.scorecard.estimator",
)


def declared_code(chosen: AnyAlgorithm) -> dict[str, list[str]]:
    names = {step: [f"shardfit.steps.{step}", *own.split()] for step, own in _SHARED.items()}
    names["prepare"].append(chosen.input.prepare.__module__)
    names["train"].append(".".join(type(chosen).__module__.split(".")[:2]))
    for step, more in (*chosen.input.code.items(), *chosen.code.items()):
        names[step] += more
    return names


def code_of(step: str, chosen: AnyAlgorithm) -> str:
    names = declared_code(chosen)
    own = names.pop(step)
    return code_version(tuple(own), (*chain(*names.values()), *_IN_NO_STEP))


@cache
def code_version(names: tuple[str, ...], others: tuple[str, ...]) -> str:
    """A name is a package or module of ours, one of our compiled libraries, or a dependency."""
    digest = hashlib.sha256()
    for module, path in sorted(source_files(names, others).items()):
        digest.update(module.encode() + path.read_bytes())
    for name in names:
        if name.startswith("libshardfit_"):
            library = library_path(name.removeprefix("libshardfit_"))
            digest.update(library.read_bytes() if library else b"")
        elif not name.startswith("shardfit."):
            with suppress(PackageNotFoundError):
                digest.update(f"{name} {version(name)}".encode())
    return digest.hexdigest()[:16]


def source_files(names: Collection[str], others: Collection[str]) -> dict[str, Path]:
    """The modules under `names`, but for those that one of `others` names more closely."""
    files: dict[str, Path] = {}
    for name in names:
        inside = tuple(f"{other}." for other in others if other.startswith(f"{name}."))
        files |= {x: path for x, path in _modules(name).items() if not f"{x}.".startswith(inside)}
    return files


def _modules(name: str) -> dict[str, Path]:
    package, *parts = name.split(".")
    found = {}
    for root in shardfit.__path__ if package == "shardfit" else ():  # several, if it is editable
        base = Path(root, *parts)
        for path in filter(Path.is_file, [base.with_suffix(".py"), *base.rglob("*.py")]):
            found[".".join([package, *path.relative_to(root).with_suffix("").parts])] = path
    return found
